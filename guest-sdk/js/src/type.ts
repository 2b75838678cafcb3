/** What every column type does, and the pieces that the types share. */

import { bytesOf, NO_BYTES, packBits } from "./bytes.ts";
import type { Buffers, Kind, TypeNode } from "./contract.ts";

/** Is told of a value that does not fit. What is written in its place is valid, and means nothing. */
export type Misfit = (at: number, reason: string) => void;

/** The type of a column, whose values arrive as `Read` and may be returned as `Write`. */
export abstract class Type<Read = unknown, Write = Read> {
  /** Exists only for the type checker. */
  declare readonly written: Write;
  /** As SQL spells it. */
  readonly name: string;
  readonly kind: Kind;

  constructor(name: string, kind: Kind) {
    this.name = name;
    this.kind = kind;
  }

  /** Takes this type's arrays from the front of `arrays`. */
  abstract decode(arrays: Buffers[]): (Read | null)[];

  abstract encode(values: readonly unknown[], misfit: Misfit): Buffers[];

  nodes(name = ""): TypeNode[] {
    return [{ name, kind: this.kind }];
  }

  /** The type that decodes a column of type `actual` into this type's values, if nothing is lost. */
  reading(actual: Type): Type | undefined {
    return actual.kind.tag === this.kind.tag ? actual : undefined;
  }

  toString(): string {
    return this.name;
  }
}

/** A value that is read from a column of type `T`. */
export type Value<T> = T extends Type<infer Read, unknown> ? Read | null : never;

/** A value that may be written to a column of type `T`. `undefined` is NULL too. */
export type Written<T> = T extends Type ? T["written"] | null | undefined : never;

export const isPresent = <T>(value: T): value is NonNullable<T> => value !== null && value !== undefined;

export function expected(what: string, value: unknown): string {
  const found = typeof value === "object" ? (value?.constructor?.name ?? "object") : typeof value;
  return `expected ${what}, found ${found}`;
}

export function takeArray(arrays: Buffers[]): Buffers {
  return arrays.shift() as Buffers;
}

export function offsetsOf(array: Buffers): Int32Array {
  return new Int32Array(array.offsets.buffer);
}

/** Overwrites the values that are NULL in `array`. */
export function withNulls<T>(values: (T | null)[], { validity, length }: Buffers): (T | null)[] {
  for (let byte = 0; byte < validity.length; byte++) {
    const bits = validity[byte];
    if (bits === 0xff) continue;
    for (let at = byte * 8, end = Math.min(at + 8, length); at < end; at++) {
      if ((bits & (1 << (at & 7))) === 0) values[at] = null;
    }
  }
  return values;
}

export function hasNulls(values: readonly unknown[]): boolean {
  return values.includes(null) || values.includes(undefined);
}

/** An array that is NULL where `values` are. */
export function arrayOf(
  values: readonly unknown[],
  data: ArrayBufferView = NO_BYTES,
  offsets: ArrayBufferView = NO_BYTES,
): Buffers {
  const validity = hasNulls(values) ? packBits(values, isPresent) : NO_BYTES;
  return { length: values.length, validity, offsets: bytesOf(offsets), data: bytesOf(data) };
}
