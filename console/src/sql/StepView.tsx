// One statement of a run: its rows, answer or error, or the preview that waits for a decision.
import { useEffect, useRef } from "preact/hooks";
import type { Result } from "../api/types";
import { clipped, duration, plural } from "../lib/format";
import type { Tone } from "../lib/health";
import { Badge } from "../ui/Badge";
import { usePaged } from "../ui/lists";
import { Message } from "../ui/Message";
import { Scroll, Value } from "../ui/parts";
import { Callout, Failure } from "../ui/states";
import { isExplanation, Preview } from "./Preview";
import type { Step } from "./script";

const PHASES: Record<Step["phase"], [Tone, string]> = {
  running: ["busy", "Running"],
  previewing: ["busy", "Working out what would change"],
  deciding: ["warn", "Not applied yet"],
  done: ["good", "Done"],
  failed: ["bad", "Failed"],
  cancelled: ["idle", "Cancelled"],
};

function Rows({ result: { columns, rows, truncated } }: { result: Result }) {
  const { shown, pager } = usePaged("results", rows, 100);
  const align = columns.map(({ type }) =>
    /^(\w*INT|DECIMAL\(.*\)|DOUBLE|REAL|FLOAT)$/i.test(type) ? "number" : "",
  );
  return (
    <>
      <Scroll label="Result, scrollable" class="result">
        <table aria-label="Result">
          <thead>
            <tr>
              {columns.map(({ name, type }, at) => (
                <th key={at} scope="col" class={align[at]}>
                  {name} <small>{type}</small>
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {shown.map((row, line) => (
              <tr key={line}>
                {row.map((value, at) => (
                  <td key={at} class={align[at]}>
                    <div>
                      <Value value={value} />
                    </div>
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </Scroll>
      <footer class="tools spread">
        <span class="muted">
          {truncated
            ? `Only the first ${plural(rows.length, "row")} were fetched`
            : plural(rows.length, "row")}
        </span>
        {pager}
      </footer>
    </>
  );
}

interface Props {
  step: Step;
  onApply: () => void;
  onCancel: () => void;
  onGoTo: (offset: number) => void;
}

export function StepView({ step, onApply, onCancel, onGoTo }: Props) {
  const { sql, phase, preview, result, seconds, error, at, note } = step;
  const [tone, label] = PHASES[phase];
  const answers = [...new Set([result?.message, ...(result?.notices ?? []), note])].filter(Boolean);
  const section = useRef<HTMLElement>(null);
  useEffect(() => {
    if (phase === "deciding" || phase === "failed") section.current?.scrollIntoView({ block: "nearest" });
  }, [phase]);
  const decide = (how: () => void) => () => {
    section.current?.focus({ preventScroll: true });
    how();
  };
  return (
    <section ref={section} class="card step" aria-label={clipped(sql, 80) || "The text"} tabIndex={-1}>
      <header>
        <span role="status">
          <Badge tone={tone}>{label}</Badge>
        </span>
        <code title={clipped(sql)}>{clipped(sql, 300)}</code>
        {seconds !== undefined && <span class="muted">{duration(seconds)}</span>}
      </header>
      {(error || answers.length > 0) && (
        <div class="stack padded">
          {error && phase === "deciding" && (
            <p>There is no preview, for this reason. You can still apply the statement.</p>
          )}
          {error && (
            <Failure error={error}>
              {at && (
                <button type="button" onClick={() => onGoTo(at.offset)}>
                  Line {at.line}, column {at.column}
                </button>
              )}
            </Failure>
          )}
          {answers.length > 0 && (
            <Callout tone={phase === "done" ? "good" : "idle"} role="status">
              <Message text={answers.join("\n")} />
            </Callout>
          )}
        </div>
      )}
      {preview && phase !== "cancelled" && <Preview result={preview} />}
      {!!result?.columns.length &&
        (isExplanation(sql, result) ? <Preview result={result} /> : <Rows result={result} />)}
      {phase === "deciding" && (
        <footer class="tools">
          <button type="button" class={preview ? "primary" : "danger"} onClick={decide(onApply)}>
            {preview ? "Apply" : "Apply without a preview"}
          </button>
          <button type="button" onClick={decide(onCancel)}>
            Cancel
          </button>
        </footer>
      )}
    </section>
  );
}
