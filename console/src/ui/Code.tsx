// SQL to read, lightly coloured, and the difference between two texts of it.
import { diffLines } from "diff";

const TOKENS = /('(?:[^']|'')*'|"(?:[^"]|"")*"|--.*|\b[A-Z][A-Z_]+\b)/;
const CLASSES: Record<string, string> = { "'": "string", '"': "name", "-": "comment" };

// Splitting by a group puts the matches at the odd places.
const coloured = (sql: string) =>
  sql.split(TOKENS).map((text, at) =>
    at % 2 ? (
      <span key={at} class={`sql-${CLASSES[text.charAt(0)] ?? "keyword"}`}>
        {text}
      </span>
    ) : (
      text
    ),
  );

export const Code = ({ sql }: { sql: string }) => <pre class="code">{coloured(sql)}</pre>;

export const CodeDiff = ({ before, after }: { before: string; after: string }) => (
  <pre class="code diff">
    {diffLines(before && `${before}\n`, after && `${after}\n`).flatMap(({ added, removed, value }, part) => {
      const Line = added ? "ins" : removed ? "del" : "span";
      return value
        .slice(0, -1)
        .split("\n")
        .map((line, at) => <Line key={`${part} ${at}`}>{coloured(line)}</Line>);
    })}
  </pre>
);
