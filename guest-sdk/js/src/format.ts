/** Any value as one line of text, for logs and errors. */

import { Decimal } from "./decimal.ts";

const MAX_DEPTH = 4;
const MAX_ITEMS = 50;

export function format(value: unknown, depth = 0): string {
  if (typeof value === "string") return depth === 0 ? value : JSON.stringify(value);
  if (typeof value === "function") return `[function ${value.name}]`;
  if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
  if (typeof value !== "object" || value === null) return String(value);
  if (value instanceof Error || value instanceof RegExp || value instanceof Decimal) return String(value);
  if (depth === MAX_DEPTH) return "...";
  const inner = (item: unknown) => format(item, depth + 1);
  if (value instanceof Map)
    return `{${some([...value], ([key, item]) => `${inner(key)} => ${inner(item)}`)}}`;
  if (Array.isArray(value) || value instanceof Set || value instanceof Uint8Array) {
    return `[${some([...value], inner)}]`;
  }
  return `{${some(Object.entries(value), ([key, item]) => `${key}: ${inner(item)}`)}}`;
}

function some<T>(items: T[], show: (item: T) => string): string {
  const shown = items.slice(0, MAX_ITEMS).map(show).join(", ");
  return items.length > MAX_ITEMS ? `${shown}, ...` : shown;
}
