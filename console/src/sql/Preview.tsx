// The rows of EXPLAIN ALTER, as a diff: columns, counts, sample rows and what else is affected.
import { records } from "../api/client";
import type { Result } from "../api/types";
import { clipped, count } from "../lib/format";
import { readRecord } from "../lib/record";
import { Message } from "../ui/Message";
import { Figure, Scroll, Value } from "../ui/parts";
import { Callout } from "../ui/states";

type Line = Record<"change" | "object" | "rows" | "detail", string | null>;

const SIGNS: Record<string, string> = { added: "+", removed: "−", changed: "~", quarantined: "!" };

export const isExplanation = (sql: string, { columns }: Result) =>
  /^explain\b/i.test(sql) && columns.map((it) => it.name).join() === "change,object,rows,detail";

/** The lines whose `change` starts with `noun`, each with the word after it. */
const about = (lines: Line[], noun: string) =>
  lines.flatMap((it) =>
    it.change?.startsWith(`${noun} `) ? { ...it, how: it.change.slice(noun.length + 1) } : [],
  );

/** A changed row is `OLD -> NEW`, and a quarantined one `RECORD: reason`. */
function sampleOf({ how, detail }: { how: string; detail: string | null }) {
  const { fields, rest } = readRecord(detail ?? "");
  const after = how === "changed" ? readRecord(rest.replace(/^ -> /, "")) : undefined;
  const reason = (after?.rest ?? rest).replace(/^: /, "");
  return { how, old: after && new Map(fields), values: new Map(after?.fields ?? fields), reason };
}

function Samples({ samples }: { samples: ReturnType<typeof sampleOf>[] }) {
  const columns = [...new Set(samples.flatMap((it) => [...it.values.keys()]))];
  const hasReasons = samples.some((it) => it.reason);
  return (
    <Scroll label="Sample rows, scrollable" class="samples">
      <table aria-label="Sample rows">
        <thead>
          <tr>
            <th scope="col">Sample</th>
            {columns.map((it) => (
              <th key={it} scope="col">
                {it}
              </th>
            ))}
            {hasReasons && <th scope="col">Reason</th>}
          </tr>
        </thead>
        <tbody>
          {samples.map(({ how, old, values, reason }, at) => (
            <tr key={at} class={how}>
              <th scope="row">
                {SIGNS[how]} {how}
              </th>
              {columns.map((name) => {
                const now = values.has(name) && <Value value={values.get(name)} />;
                const differs = old && old.get(name) !== values.get(name);
                return (
                  <td key={name}>
                    {differs ? (
                      <>
                        <del>
                          <Value value={old.get(name)} />
                        </del>{" "}
                        → <ins>{now}</ins>
                      </>
                    ) : (
                      now
                    )}
                  </td>
                );
              })}
              {hasReasons && <td>{clipped(reason)}</td>}
            </tr>
          ))}
        </tbody>
      </table>
    </Scroll>
  );
}

function Table({ name, lines }: { name: string; lines: Line[] }) {
  const [columns, counts, samples] = [about(lines, "column"), about(lines, "rows"), about(lines, "sample")];
  return (
    <div class="stack">
      <h2>{name}</h2>
      {columns.length > 0 && (
        <ul class="column-changes" aria-label="Columns">
          {columns.map(({ how, detail }) => (
            <li key={detail} class={how}>
              <span>
                {SIGNS[how]} column {how}
              </span>{" "}
              <code>{detail}</code>
            </li>
          ))}
        </ul>
      )}
      {counts.length > 0 && (
        <dl class="figures">
          {counts.map(({ how, rows }) => (
            <Figure key={how} label={`Rows ${how}`}>
              {count(Number(rows))}
            </Figure>
          ))}
        </dl>
      )}
      {samples.length > 0 && <Samples samples={samples.map(sampleOf)} />}
    </div>
  );
}

export function Preview({ result }: { result: Result }) {
  const lines: Line[] = records(result);
  const tables = new Map<string, Line[]>();
  const notes: Line[] = [];
  const remarks: Line[] = [];
  for (const line of lines) {
    // What would be quarantined belongs with the table, if there is only one.
    const name =
      line.change?.endsWith(" quarantined") && tables.size === 1
        ? [...tables.keys()].join()
        : (line.object ?? "");
    if (/^(column|rows|sample) /.test(line.change ?? ""))
      tables.set(name, [...(tables.get(name) ?? []), line]);
    else (line.change === "note" ? notes : remarks).push(line);
  }
  return (
    <div class="preview stack padded">
      {notes.length > 0 && (
        <Callout tone="warn">
          {notes.map(({ object, detail }) => (
            <Message key={`${object} ${detail}`} text={`${object}: ${detail}`} />
          ))}
        </Callout>
      )}
      {[...tables].map(([name, own]) => (
        <Table key={name} name={name} lines={own} />
      ))}
      {remarks.length > 0 && (
        <ul class="remarks">
          {remarks.map(({ change, object, detail }) => (
            <li key={`${change} ${object} ${detail}`}>
              <span class="muted">{change}</span> <strong>{object}</strong>: {detail}
            </li>
          ))}
        </ul>
      )}
      {!lines.length && <p>No column or row would change.</p>}
      {result.truncated && <p class="muted">The preview is longer than this.</p>}
    </div>
  );
}
