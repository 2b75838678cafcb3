// The fields of a row that is given as JSON. Numbers keep their digits, which JSON.parse would round.
import { parseTree } from "jsonc-parser";

export type Field = [name: string, value: string | null];

/** The object that `text` starts with, and the text after it. */
export function readRecord(text: string): { fields: Field[]; rest: string } {
  const root = text.startsWith("{") ? parseTree(text) : undefined;
  const fields = (root?.children ?? []).flatMap(({ children: [name, value] = [] }): Field[] => {
    if (!name || !value) return [];
    const isPlain = value.type === "string" || value.type === "null";
    return [[name.value, isPlain ? value.value : text.slice(value.offset, value.offset + value.length)]];
  });
  return { fields, rest: text.slice(root?.length ?? 0) };
}

export const textOfHex = (hex: string) =>
  new TextDecoder().decode(Uint8Array.from(hex.match(/../g) ?? [], (byte) => Number.parseInt(byte, 16)));
