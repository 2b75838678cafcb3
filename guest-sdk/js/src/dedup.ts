/** Deduplication policies: they keep or drop a row, given what they stored for its key. */

import { packBits } from "./bytes.ts";
import { type Column, Reader, type Row, type Schema } from "./columns.ts";
import type { Batch, Buffers } from "./contract.ts";
import { binary, text } from "./scalars.ts";
import { configurable, Stage } from "./stage.ts";
import type { Codec, Key } from "./state.ts";
import { isPresent, type Misfit } from "./type.ts";

export interface Verdict<Write> {
  keep: boolean;
  /** Replaces what is stored for the key. Without it, that stays. */
  store?: Write | null;
}

export interface Dedup<R, Read, Write> {
  reads: R;
  /** The type of what is stored for a key, such as `int64`, `text` or `json()`. */
  stores: Codec<Read, Write>;
  /** A row without a key is kept. */
  key: (row: Row<R>) => Key | null | undefined;
  /** Sees the rows of a key in source order. `stored` is undefined until something is stored. */
  decide: (row: Row<R>, stored: Read | undefined) => Verdict<NoInfer<Write>>;
}

export interface RunningDedup {
  plan: { reads: string[] };
  keys(batch: Batch): Buffers;
  decide(batch: Batch, stored: Buffers): { keep: Uint8Array; store: Buffers };
}

const failIn =
  (place: string): Misfit =>
  (_, reason) => {
    throw new TypeError(`${place}: ${reason}`);
  };

function encodeKeys(keys: unknown[]): Buffers {
  if (!keys.some((key) => key instanceof Uint8Array)) return text.encode(keys, failIn("`key`"))[0];
  const bytes = keys.map((key) => (typeof key === "string" ? text.toBytes(key) : key));
  return binary.encode(bytes, failIn("`key`"))[0];
}

function start<R extends Schema, Read, Write>(
  { reads, stores, key, decide }: Dedup<R, Read, Write>,
  input: readonly Column[],
): RunningDedup {
  if (![key, decide, stores?.toBytes].every((part) => typeof part === "function")) {
    throw new TypeError(
      "a deduplication policy needs the functions `key` and `decide`, and a type in `stores`",
    );
  }
  const reader = new Reader<R>(reads, input);
  return {
    plan: { reads: reader.names },
    keys(batch) {
      const rowAt = reader.rows(batch);
      return encodeKeys(Array.from({ length: batch.rows }, (_, at) => key(rowAt(at))));
    },
    decide(batch, stored) {
      const rowAt = reader.rows(batch);
      const kept: boolean[] = [];
      const values = binary.decode([stored]).map((bytes, at) => {
        const verdict = decide(rowAt(at), bytes ? stores.fromBytes(bytes) : undefined);
        if (typeof verdict?.keep !== "boolean") {
          throw new TypeError("`decide` must return { keep: true } or { keep: false }, with any `store`");
        }
        kept[at] = verdict.keep;
        return isPresent(verdict.store) ? stores.toBytes(verdict.store) : null;
      });
      return { keep: packBits(kept, Boolean), store: binary.encode(values, failIn("`store`"))[0] };
    },
  };
}

/** Defines a plugin for `flow.deduplicationPolicy`. */
export function dedup<R extends Schema, Read, Write>(definition: Dedup<R, Read, Write>) {
  return new Stage("dedup", (input) => start(definition, input));
}

/** Declares options, and a function that makes the policy from their values and the input's columns. */
dedup.withOptions = configurable<RunningDedup>("dedup");
