// What Weir says, with the names that it puts in backticks as code, and its fix set apart.
import { clipped } from "../lib/format";

// Splitting by a group puts the matches at the odd places.
const withCode = (text: string) =>
  text.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? <code key={at}>{part}</code> : part));

/** An error that was recorded has its fix in its text. */
export function Message({ text, fix, most }: { text: string; fix?: string; most?: number }) {
  const [what = "", ...rest] = clipped(text, most).split("\n  fix: ");
  const how = fix ?? rest.join("\n");
  return (
    <>
      <p class="said">{withCode(what)}</p>
      {how && (
        <p class="said">
          <strong>Fix:</strong> {withCode(how)}
        </p>
      )}
    </>
  );
}
