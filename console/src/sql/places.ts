// Places in SQL. Weir counts lines and characters from 1; the editor counts UTF-16 units from 0.
import type { Place } from "../api/client";

export function offsetOf(text: string, { line, column }: Place): number {
  const lines = text.split("\n");
  const before = lines.slice(0, line - 1).reduce((units, it) => units + it.length + 1, 0);
  return Math.min(text.length, before + [...(lines[line - 1] ?? "")].slice(0, column - 1).join("").length);
}

export function placeOf(text: string, offset: number): Place {
  const lines = text.slice(0, offset).split("\n");
  return { line: lines.length, column: [...(lines.at(-1) ?? "")].length + 1 };
}

/** The word at `offset`, or else one character; at the end of the text, the last word. */
export function spanAt(text: string, offset: number): { from: number; to: number } {
  const word = /^(?:"(?:[^"]|"")*"|'(?:[^']|'')*'|[\p{L}\p{N}_.]+|\S)/u.exec(text.slice(offset))?.[0];
  if (word) return { from: offset, to: offset + word.length };
  const before = text.slice(0, offset).trimEnd();
  return { from: Math.max(0, before.search(/\S{1,40}$/)), to: before.length };
}
