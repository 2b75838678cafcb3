// The SQL editor, its results, and the lake's tables beside them.
import { useQuery } from "@tanstack/preact-query";
import { Play, Square, Table2, Terminal } from "lucide-preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useIsReader } from "../api/client";
import { useOverview } from "../api/queries";
import { sample } from "../api/statements";
import { matches, plural } from "../lib/format";
import { to, useTitle } from "../lib/route";
import { Filter, usePaged } from "../ui/lists";
import { Empty, Loaded, Loading } from "../ui/states";
import { saveDraft, savedDraft, takeOffered } from "./draft";
import type { Editor } from "./editor";
import { StepView } from "./StepView";
import { useScript } from "./script";
import "./sql.css";

function Tables({ tables, onPick }: { tables: string[]; onPick: (table: string) => void }) {
  const [filter, setFilter] = useState("");
  const { shown, pager } = usePaged(
    "tables",
    tables.filter((it) => matches(filter, it)),
    50,
    filter,
  );
  return (
    <aside class="card side tables" aria-label="Tables">
      <Filter label="Find a table" value={filter} onChange={setFilter} />
      <ul>
        {shown.map((table) => (
          <li key={table}>
            <button type="button" title={sample(table)} onClick={() => onPick(table)}>
              <Table2 />
              <span>{table}</span>
            </button>
          </li>
        ))}
      </ul>
      {!shown.length && <Empty title={tables.length ? "Nothing matches" : "No tables yet"} />}
      {pager}
    </aside>
  );
}

function Workbench({ table, createEditor }: { table: string | null } & typeof import("./editor")) {
  const tables = useOverview().data?.tables ?? [];
  const isReader = useIsReader();
  const { run, start, cancel, apply } = useScript(!isReader);
  const host = useRef<HTMLDivElement>(null);
  const [editor, setEditor] = useState<Editor>();
  const latest = useRef({ tables, start });
  latest.current = { tables, start };
  useLayoutEffect(() => {
    if (!host.current) return;
    const made: Editor = createEditor(host.current, {
      text: savedDraft(),
      tables: () => latest.current.tables,
      onChange: saveDraft,
      onRun: () => latest.current.start(made),
    });
    made.goTo(savedDraft().length);
    setEditor(made);
    return made.destroy;
  }, [createEditor]);
  // An address only fills the editor, and only with a table that exists: a link can neither run nor plant a statement.
  const linked = table !== null && tables.includes(table) ? table : undefined;
  useEffect(() => {
    const offered = editor && (linked ? sample(linked) : takeOffered());
    if (!offered) return;
    editor.replace(offered);
    if (linked) location.replace(to.sql());
  }, [editor, linked]);

  const isAtWork = run && !run.isOver && run.steps.at(-1)?.phase !== "deciding";
  return (
    <div class="split workbench">
      <div class="stack">
        <section class="card" aria-label="Editor">
          <div ref={host} class="editor" />
          <footer class="tools">
            <button
              type="button"
              class="primary"
              aria-disabled={isAtWork}
              onClick={() => editor && start(editor)}
            >
              <Play />
              Run
            </button>
            {isAtWork && (
              <button type="button" onClick={cancel}>
                <Square />
                Stop
              </button>
            )}
            <span class="muted">
              <kbd>{/Mac|iP/.test(navigator.platform) ? "⌘" : "Ctrl"}</kbd> <kbd>Enter</kbd> runs the
              selection, or all. <kbd>Ctrl</kbd> <kbd>Space</kbd> completes.
            </span>
          </footer>
        </section>
        {run?.steps.map((step, at) => (
          <StepView
            key={`${run.id} ${at}`}
            step={step}
            onApply={apply}
            onCancel={cancel}
            onGoTo={(offset) => editor?.goTo(offset)}
          />
        ))}
        {run && run.left > 0 && (
          <p class="muted">
            {plural(run.left, "more statement")} {run.isOver ? "did not run" : "to come"}.
          </p>
        )}
        {run &&
          !run.steps.length &&
          (run.isOver ? <Empty title="There is no statement to run" /> : <Loading what="the result" />)}
        {!run && (
          <Empty icon={Terminal} title="Results appear here">
            <p>
              {isReader
                ? "A reader may run SELECT, SHOW and DESCRIBE."
                : "An ALTER of a view, a sink or a flow's logic first shows what it would change, and waits for you."}
            </p>
          </Empty>
        )}
      </div>
      <Tables tables={tables} onPick={(it) => editor?.replace(sample(it))} />
    </div>
  );
}

export function SqlPage({ table }: { table: string | null }) {
  useTitle("SQL");
  const code = useQuery({
    queryKey: ["editor"],
    queryFn: () => import("./editor"),
    staleTime: "static",
    structuralSharing: false,
  });
  return (
    <>
      <h1 class="unseen">SQL</h1>
      {code.error ? (
        <Empty title="The editor could not be loaded">
          <p>Weir may be down, or have been upgraded.</p>
          <button type="button" onClick={() => location.reload()}>
            Reload the console
          </button>
        </Empty>
      ) : (
        <Loaded query={code} what="the editor">
          {({ createEditor }) => <Workbench table={table} createEditor={createEditor} />}
        </Loaded>
      )}
    </>
  );
}
