/** The records of plugin.wit, as they reach JavaScript. */

export type Kind =
  | { tag: "decimal"; val: { precision: number; scale: number } }
  | { tag: "struct"; val: number }
  | { tag: "list" }
  | { tag: "map" }
  | { tag: PlainKind };

export type PlainKind =
  | "boolean"
  | "int8"
  | "int16"
  | "int32"
  | "int64"
  | "float32"
  | "float64"
  | "text"
  | "binary"
  | "date"
  | "timestamp"
  | "timestamp-tz";

export interface TypeNode {
  name: string;
  kind: Kind;
}

export interface Field {
  name: string;
  dataType: TypeNode[];
}

/** The contract's `array`. Each buffer that comes from the host has an ArrayBuffer to itself. */
export interface Buffers {
  length: number;
  validity: Uint8Array;
  offsets: Uint8Array;
  data: Uint8Array;
}

export interface Batch {
  rows: number;
  columns: Buffers[][];
}

export interface Setup {
  options: [string, string][];
  input: Field[];
}

export interface RejectedRow {
  row: number;
  reason: string;
}

export type Role = "transform" | "rule" | "dedup" | "function";
