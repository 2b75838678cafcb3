// Mends held rows and replays them: one by editing its fields, or any number by a SET expression.
import { useMutation } from "@tanstack/preact-query";
import { useState } from "preact/hooks";
import { useColumns } from "../api/queries";
import { assignments, replay } from "../api/statements";
import type { Quarantine } from "../api/types";
import { plural } from "../lib/format";
import { change, tell } from "../shell/actions";
import { Code } from "../ui/Code";
import { Dialog } from "../ui/Dialog";
import { Message } from "../ui/Message";
import { Choice } from "../ui/parts";
import { Callout, Failure, Loaded } from "../ui/states";
import { Reason, Record } from "./EntryRow";
import { FieldEditor } from "./FieldEditor";
import { type Entry, readEntries } from "./group";

/** The rows that an action is for. */
export interface Target {
  flow: Quarantine;
  where: string;
  rows: number;
  example?: Entry;
}

export function Repair({ target, onClose }: { target: Target; onClose: () => void }) {
  const { flow, where, rows, example } = target;
  const original = new Map(example?.fields);
  const hasFields = rows === 1;
  const columns = useColumns(flow.name, example?.sourceTable ?? "", hasFields);
  const [edited, setEdited] = useState(new Map<string, string | null>());
  const [expression, setExpression] = useState(hasFields ? undefined : "");
  const cells = (columns.data?.columns ?? []).map(({ name, type }) => {
    const [was, now] = [original.get(name) ?? null, edited.get(name)];
    return { name, type, was, value: now === undefined ? was : now };
  });
  // A row without a record needs every column set.
  const edits = assignments(cells.filter((it) => it.value !== it.was || !original.size));
  const sql = replay(flow.name, where, expression ?? edits);
  const isReady = expression !== undefined || columns.isSuccess;
  const attempt = useMutation({
    networkMode: "always",
    // The function is renewed only after the next paint, which a quick Enter precedes. So it is given the text.
    async mutationFn(sql: string) {
      const answer = await change(sql).catch((error) => {
        // The dialog may have been closed meanwhile.
        if (!document.querySelector("dialog[open]")) tell({ sql, error });
        throw error;
      });
      // What was typed stays for another try, if rows are still held.
      const [left] = await readEntries(flow.table, where, 1).catch(() => []);
      if (!left || !document.querySelector("dialog[open]")) tell({ sql, answer });
      return { answer, left };
    },
  });
  const submit = () => attempt.mutate(sql, { onSuccess: ({ left }) => left || onClose() });
  return (
    <Dialog
      title={rows === 1 ? `Repair entry ${example?.id}` : `Repair ${plural(rows, "row")}`}
      verb="Replay"
      isReady={isReady}
      isBusy={attempt.isPending}
      onSubmit={submit}
      onClose={onClose}
    >
      {example && <Reason text={example.reason} />}
      {example && (expression !== undefined || !original.size) && <Record entry={example} />}
      {hasFields && (
        <Choice
          label="Way to repair"
          value={expression === undefined}
          options={[
            [true, "Edit fields"],
            [false, "Write SQL"],
          ]}
          onChange={(byFields) => setExpression(byFields ? undefined : (expression ?? edits))}
        />
      )}
      {expression === undefined ? (
        <Loaded query={columns} what="the columns">
          {() => (
            <FieldEditor
              cells={cells}
              onChange={(name, value) => setEdited(new Map(edited).set(name, value))}
            />
          )}
        </Loaded>
      ) : (
        <>
          <label class="labelled">
            SET
            <textarea
              rows={2}
              spellcheck={false}
              placeholder="amount = abs(amount), email = lower(email)"
              value={expression}
              onInput={(event) => setExpression(event.currentTarget.value)}
            />
          </label>
          <p class="muted">
            {original.size
              ? "Expressions may read the record's columns, and its JSON as _record."
              : "A row without a record needs every column set."}
          </p>
        </>
      )}
      <Code sql={sql} />
      {attempt.error && <Failure error={attempt.error} />}
      {attempt.data?.left && (
        <Callout tone="warn" role="alert">
          <Message text={attempt.data.answer} />
          <Reason text={attempt.data.left.reason} />
        </Callout>
      )}
    </Dialog>
  );
}
