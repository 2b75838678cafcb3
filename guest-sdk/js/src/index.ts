/** Weir's plugin SDK: what `import { ... } from "weir"` gives. */

/// <reference path="./environment.d.ts" />

export { type Column, type Columns, column, type Row, type Schema } from "./columns.ts";
export { Decimal, type DecimalLike } from "./decimal.ts";
export { dedup, type Verdict } from "./dedup.ts";
export { sqlFunction } from "./function.ts";
export { list, map, struct } from "./nested.ts";
export { type Rejection, type Rows, reject } from "./rejection.ts";
export { rule } from "./rule.ts";
export {
  binary,
  boolean,
  date,
  decimal,
  float32,
  float64,
  int8,
  int16,
  int32,
  int64,
  text,
  timestamp,
  timestampTz,
} from "./scalars.ts";
export { type Codec, json, type Key, prefetch, State } from "./state.ts";
export { Timestamp } from "./timestamp.ts";
export { type TransformRows, transform } from "./transform.ts";
export type { Type, Value } from "./type.ts";
