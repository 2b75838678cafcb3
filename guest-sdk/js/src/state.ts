/** The key-value state of a stage. A call fetches each key once, and sends all its puts at its end. */

import * as host from "weir:plugin/state";
import { fromByteString, toByteString, toUtf8 } from "./bytes.ts";
import { text } from "./scalars.ts";
import { expected, isPresent } from "./type.ts";

/** A string stands for its UTF-8. */
export type Key = string | Uint8Array;

/** How values are stored. Every type that is not nested is one, as is `json()`. */
export interface Codec<Read, Write = Read> {
  toBytes(value: Write): Uint8Array;
  fromBytes(bytes: Uint8Array): Read;
}

/** Stores what JSON.stringify makes of a value. */
export function json<T>(): Codec<T> {
  return {
    toBytes: (value) => text.toBytes(JSON.stringify(value)),
    fromBytes: (bytes) => JSON.parse(text.fromBytes(bytes)),
  };
}

/** What the running call has fetched or put, by the key as a byte string. */
let call: { known: Map<string, Uint8Array | null>; changed: Set<string> } | undefined;

function running() {
  if (call) return call;
  throw new Error("state is only for the `row` or `columns` of a transform or rule with `stateful: true`");
}

function spell(key: Key): string {
  if (typeof key === "string") return toUtf8(key);
  if (key instanceof Uint8Array) return toByteString(key);
  throw new TypeError(`a key of the state: ${expected("a string or a Uint8Array", key)}`);
}

function fetchKeys(names: string[]): void {
  const { known } = running();
  const values = host.get(names.map(fromByteString));
  for (let at = 0; at < names.length; at++) known.set(names[at], values[at]);
}

/** Fetches many keys in one call to Weir, so that `get` need not make one for each. */
export function prefetch(keys: Iterable<Key | null | undefined>): void {
  const { known } = running();
  const names = new Set([...new Set(keys)].filter(isPresent).map(spell));
  fetchKeys([...names].filter((name) => !known.has(name)));
}

/** The stage's state, seen as values of one type. All States of a plugin share their keys. */
export class State<Read, Write = Read> {
  readonly #codec: Codec<Read, Write>;

  constructor(codec: Codec<Read, Write>) {
    this.#codec = codec;
  }

  get(key: Key): Read | undefined {
    const { known } = running();
    const name = spell(key);
    if (!known.has(name)) fetchKeys([name]);
    const bytes = known.get(name);
    return bytes ? this.#codec.fromBytes(bytes) : undefined;
  }

  set(key: Key, value: Write): void {
    put(spell(key), toStored(this.#codec, value));
  }

  delete(key: Key): void {
    put(spell(key), null);
  }
}

export function toStored<Write>(codec: Codec<unknown, Write>, value: Write): Uint8Array {
  if (!isPresent(value)) throw new TypeError(`cannot store ${value}`);
  return codec.toBytes(value);
}

function put(name: string, bytes: Uint8Array | null): void {
  const { known, changed } = running();
  known.set(name, bytes);
  changed.add(name);
}

/** What a transform or a rule says about state. */
export interface Stateful<Row> {
  /** Needed to use a State. The plugin then has one instance, and sees rows in source order. */
  stateful?: boolean;
  /** The key that `row` will ask for, so that the keys of a batch are fetched together. */
  prefetch?: (row: Row) => Key | null | undefined;
}

export function prefetchRows<Row>(plan: Stateful<Row>, length: number, rowAt: (at: number) => Row): void {
  const keyOf = plan.prefetch;
  if (keyOf) prefetch(Array.from({ length }, (_, at) => keyOf(rowAt(at))));
}

/** Runs one call. Its puts are sent only if it succeeds. */
export function withState<T>(stateful: boolean, work: () => T): T {
  if (!stateful) return work();
  const [known, changed] = [new Map<string, Uint8Array | null>(), new Set<string>()];
  call = { known, changed };
  try {
    const result = work();
    host.put(Array.from(changed, (name) => [fromByteString(name), known.get(name) ?? null]));
    return result;
  } finally {
    call = undefined;
  }
}
