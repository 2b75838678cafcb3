// Runs the editor's statements one by one, and stops before each that can be previewed.
import { useEffect, useRef, useState } from "preact/hooks";
import { type ApiError, asApiError, execute, type Place, parse } from "../api/client";
import { refresh } from "../api/queries";
import { explain } from "../api/statements";
import type { Result, Statement } from "../api/types";
import type { Editor } from "./editor";
import { offsetOf, placeOf } from "./places";

export interface Step {
  sql: string;
  phase: "running" | "previewing" | "deciding" | "done" | "failed" | "cancelled";
  preview?: Result;
  result?: Result;
  seconds?: number;
  /** While `deciding`, why there is no preview. */
  error?: ApiError;
  at?: Place & { offset: number };
  note?: string;
}

export interface Run {
  id: number;
  steps: Step[];
  /** The statements that have not been started. */
  left: number;
  isOver: boolean;
}

interface Control {
  signal: AbortSignal;
  previews: boolean;
  show: (steps: Step[], left: number) => void;
  decision: () => Promise<boolean>;
}

async function runScript(editor: Editor, { signal, previews, show, decision }: Control) {
  const text = editor.text();
  const [from, to] = editor.range();
  const script = text.slice(from, to);
  const steps: Step[] = [];
  let statements: Statement[] = [];
  const update = (change: Partial<Step>) => {
    steps.push({ sql: "", phase: "running", ...steps.pop(), ...change });
    show([...steps], Math.max(0, statements.length - steps.length));
  };
  /** The error, marked in the editor. `sent` is the request's text, which starts at the editor's `start`. */
  const located = (thrown: unknown, sent: string, start: number) => {
    const error = asApiError(thrown);
    if (!error.place) return { error };
    const offset = Math.max(from, start + offsetOf(sent, error.place));
    if (editor.text() === text) editor.mark({ offset, error });
    return { error, at: { offset, ...placeOf(text, offset) } };
  };

  editor.mark();
  try {
    statements = await parse(script, signal);
  } catch (thrown) {
    return update(
      signal.aborted ? { phase: "cancelled" } : { phase: "failed", ...located(thrown, script, from) },
    );
  }
  for (const statement of statements) {
    const { sql, can_explain, only_reads } = statement;
    const start = from + offsetOf(script, statement);
    steps.push({ sql, phase: "running" });
    if (can_explain && previews) {
      update({ phase: "previewing" });
      const sent = explain(sql);
      const outcome = await execute(sent, signal).then(
        (preview) => ({ preview }),
        (thrown) => located(thrown, sent, start - (sent.length - sql.length)),
      );
      if (!signal.aborted) update({ phase: "deciding", ...outcome });
      if (signal.aborted || !(await decision()))
        return update({ phase: "cancelled", note: "It changed nothing." });
      editor.mark();
    }
    update({ phase: "running", error: undefined, at: undefined });
    const began = performance.now();
    try {
      const result = await execute(sql, signal);
      update({ phase: "done", result, seconds: (performance.now() - began) / 1000 });
    } catch (thrown) {
      const isUnanswered = asApiError(thrown).status === 0;
      const note = isUnanswered && !only_reads ? "It may have been carried out all the same." : undefined;
      return update(
        signal.aborted
          ? { phase: "cancelled", note }
          : { phase: "failed", note, ...located(thrown, sql, start) },
      );
    } finally {
      if (!only_reads) void refresh();
    }
  }
}

export function useScript(previews: boolean) {
  const [run, setRun] = useState<Run>();
  const active = useRef<{ abort: AbortController; decide?: (applies: boolean) => void } | undefined>(
    undefined,
  );
  const cancel = useRef(() => {
    active.current?.abort.abort();
    active.current?.decide?.(false);
  }).current;
  useEffect(() => cancel, [cancel]);

  /** A run that waits for a decision gives way to a new one. One that is at work does not. */
  async function start(editor: Editor) {
    if (active.current && !active.current.decide) return;
    cancel();
    const own: NonNullable<typeof active.current> = { abort: new AbortController() };
    active.current = own;
    const id = performance.now();
    const change = (part: Partial<Run>) => setRun((it) => (it?.id === id ? { ...it, ...part } : it));
    setRun({ id, steps: [], left: 0, isOver: false });
    await runScript(editor, {
      signal: own.abort.signal,
      previews,
      show: (steps, left) => change({ steps, left }),
      decision: () =>
        new Promise((resolve) => {
          own.decide = (applies) => {
            own.decide = undefined;
            resolve(applies);
          };
        }),
    });
    change({ isOver: true });
    if (active.current === own) active.current = undefined;
  }
  return { run, start, cancel, apply: () => active.current?.decide?.(true) };
}
