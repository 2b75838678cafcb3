/** Turns what a plugin threw into the contract's error: a message, then a line for each frame. */

import { format } from "./format.ts";

/** Where each line of the bundle comes from. The build supplies it. */
export interface Origins {
  files: string[];
  /** Pairs of an index into `files` and a line. The index is -1 for the SDK's own code. */
  lines: number[];
  /** The names to which the bundler added a digit, to tell them from others. */
  renamed: string[];
}

const FRAME = /^\s*at (?:(.*) \()?.*:(\d+):\d+\)?$/;

function framesOf(stack: string, { files, lines, renamed }: Origins): string[] {
  return stack.split("\n").flatMap((frame) => {
    const [, name = "<anonymous>", line] = FRAME.exec(frame) ?? [];
    const at = (Number(line) - 1) * 2;
    const file = files[lines[at]];
    const original = renamed.includes(name.slice(0, -1)) && /\d$/.test(name) ? name.slice(0, -1) : name;
    return file ? [`at ${original} (${file}:${lines[at + 1]})`] : [];
  });
}

export function explain(thrown: unknown, origins: Origins): string {
  const isError = thrown instanceof Error;
  const message = isError && thrown.name === "Error" && thrown.message ? thrown.message : format(thrown);
  const frames = isError ? framesOf(String(thrown.stack), origins) : [];
  const cause = isError && thrown.cause !== undefined ? [`caused by: ${format(thrown.cause)}`] : [];
  return [String(message).replace(/\s*\n\s*/g, " "), ...frames, ...cause].join("\n").toWellFormed();
}
