// Mends held rows and replays them: one by editing its fields, or any number by a SET expression.
import { useMutation } from "@tanstack/preact-query";
import { useState } from "preact/hooks";
import { assignments, replay } from "../api/statements";
import type { Quarantine } from "../api/types";
import { plural } from "../lib/format";
import type { Field } from "../lib/record";
import { change, tell } from "../shell/actions";
import { Code } from "../ui/Code";
import { Dialog } from "../ui/Dialog";
import { Message } from "../ui/Message";
import { Choice } from "../ui/parts";
import { Callout, Failure } from "../ui/states";
import { Reason, Record } from "./EntryRow";
import { type Entry, readEntries } from "./group";

/** The rows that an action is for. */
export interface Target {
  flow: Quarantine;
  where: string;
  rows: number;
  example?: Entry;
}

function FieldEditor(props: { fields: Field[]; original: Field[]; onChange: (fields: Field[]) => void }) {
  return (
    <div class="field-editor">
      {props.fields.map(([name, value, isNested], at) => {
        const was = props.original[at]?.[1] ?? null;
        const set = (to: string | null) => props.onChange(props.fields.with(at, [name, to, isNested]));
        return (
          <div key={name} class={value === was ? "" : "edited"}>
            <label for={`field-${at}`}>{name}</label>
            <textarea
              id={`field-${at}`}
              rows={1}
              spellcheck={false}
              value={value ?? ""}
              placeholder={value === null ? "NULL" : ""}
              onInput={(event) => set(event.currentTarget.value)}
              onKeyDown={(event) => {
                if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
                event.preventDefault();
                event.currentTarget.form?.requestSubmit();
              }}
            />
            <label class="muted">
              <input
                type="checkbox"
                aria-label={`NULL for ${name}`}
                checked={value === null}
                onChange={() => set(value === null ? (was ?? "") : null)}
              />
              NULL
            </label>
          </div>
        );
      })}
    </div>
  );
}

export function Repair({ target, onClose }: { target: Target; onClose: () => void }) {
  const { flow, where, rows, example } = target;
  const original = example?.fields ?? [];
  const hasFields = rows === 1 && original.length > 0;
  const [fields, setFields] = useState(original);
  const [expression, setExpression] = useState(hasFields ? undefined : "");
  const edits = assignments(fields.filter(([, value], at) => value !== original[at]?.[1]));
  const sql = replay(flow.name, where, expression ?? edits);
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
      isBusy={attempt.isPending}
      onSubmit={submit}
      onClose={onClose}
    >
      {example && <Reason text={example.reason} />}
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
        <FieldEditor fields={fields} original={original} onChange={setFields} />
      ) : (
        <>
          {example && <Record entry={example} />}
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
            {original.length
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
