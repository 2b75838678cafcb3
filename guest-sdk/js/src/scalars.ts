/** The types of single values. */

import { fromByteString, fromUtf8, isAscii, NO_BYTES, packBits, toByteString, toUtf8 } from "./bytes.ts";
import type { Buffers, Kind, PlainKind } from "./contract.ts";
import { Decimal } from "./decimal.ts";
import { Timestamp } from "./timestamp.ts";
import {
  arrayOf,
  expected,
  hasNulls,
  isPresent,
  type Misfit,
  offsetsOf,
  Type,
  takeArray,
  withNulls,
} from "./type.ts";

const DAY = 86_400_000;
const YEAR_1 = Date.parse("0001-01-01T00:00:00Z");
const YEAR_10000 = Date.UTC(10_000, 0);

/** Writes a value, or says why it does not fit. */
type Store<T> = (value: T, at: number) => string | undefined;

function storeEach(values: readonly unknown[], misfit: Misfit, store: Store<unknown>): void {
  for (let at = 0, length = values.length; at < length; at++) {
    const value = values[at];
    const reason = value !== null && value !== undefined && store(value, at);
    if (reason) misfit(at, reason);
  }
}

/** A type whose values can also be kept in the state, in the bytes that they have in a column. */
export abstract class Scalar<Read, Write = Read> extends Type<Read, Write> {
  toBytes(value: Write): Uint8Array {
    const [array] = this.encode([value], (_, reason) => {
      throw new TypeError(`cannot store the value as ${this.name}: ${reason}`);
    });
    return array.data;
  }

  fromBytes(bytes: Uint8Array): Read {
    const offsets = new Uint8Array(Int32Array.of(0, bytes.length).buffer);
    const values = this.decode([{ length: 1, validity: NO_BYTES, offsets, data: bytes.slice() }]);
    if (values.length !== 1) throw new TypeError(`the ${bytes.length} stored bytes are not one ${this.name}`);
    return values[0] as Read;
  }
}

class BooleanType extends Scalar<boolean> {
  decode(arrays: Buffers[]) {
    const array = takeArray(arrays);
    const values: boolean[] = [];
    for (let at = 0; at < array.length; at++) values[at] = (array.data[at >> 3] & (1 << (at & 7))) !== 0;
    return withNulls(values, array);
  }

  encode(values: readonly unknown[], misfit: Misfit) {
    storeEach(values, misfit, (value) =>
      typeof value === "boolean" ? undefined : expected("a boolean", value),
    );
    const bits = packBits(values, Boolean);
    return [arrayOf(values, bits)];
  }
}

interface Packed<T> extends ArrayBufferView, Iterable<T> {
  [at: number]: T;
  set(values: ArrayLike<T>): void;
}

interface PackedClass<T> {
  new (length: number): Packed<T>;
  new (buffer: ArrayBufferLike): Packed<T>;
  readonly BYTES_PER_ELEMENT: number;
}

class NumberType<Read extends number | bigint, Write> extends Scalar<Read, Write> {
  readonly #Packed: PackedClass<Read>;
  readonly #convert: (value: number | bigint) => Read;
  readonly #narrower: readonly Type[];

  constructor(
    name: string,
    tag: PlainKind,
    Packed: PackedClass<Read>,
    convert: (value: number | bigint) => Read,
    narrower: readonly Type[] = [],
  ) {
    super(name, { tag });
    this.#Packed = Packed;
    this.#convert = convert;
    this.#narrower = narrower;
  }

  override reading(actual: Type): Type | undefined {
    if (!this.#narrower.includes(actual)) return super.reading(actual);
    return this.kind.tag === "int64" ? new AsBigInt(actual) : actual;
  }

  decode(arrays: Buffers[]) {
    const array = takeArray(arrays);
    return withNulls<Read>(Array.prototype.slice.call(new this.#Packed(array.data.buffer)), array);
  }

  override toBytes(value: Write): Uint8Array {
    const packed = new this.#Packed(1);
    const reason = this.#store(value, packed, 0);
    return reason ? super.toBytes(value) : new Uint8Array(packed.buffer);
  }

  override fromBytes(bytes: Uint8Array): Read {
    const isWhole =
      bytes.length === this.#Packed.BYTES_PER_ELEMENT && bytes.buffer.byteLength === bytes.length;
    return isWhole ? new this.#Packed(bytes.buffer)[0] : super.fromBytes(bytes);
  }

  /** A typed array converts in bulk and wraps silently, so only what it changed needs a closer look. */
  encode(values: readonly unknown[], misfit: Misfit) {
    const packed = new this.#Packed(values.length);
    const zero = this.#convert(0);
    try {
      packed.set((hasNulls(values) ? Array.from(values, (value) => value ?? zero) : values) as Read[]);
    } catch {
      // The loop finds the value that stopped it, and stores those after it.
    }
    for (let at = 0, length = values.length; at < length; at++) {
      const value = values[at];
      // `===` takes -0 for 0.
      if (value === packed[at] && value !== 0) continue;
      const reason = isPresent(value) && this.#store(value, packed, at);
      if (reason) misfit(at, reason);
    }
    return [arrayOf(values, packed)];
  }

  #store(value: unknown, packed: Packed<Read>, at: number): string | undefined {
    if (typeof value !== "number" && typeof value !== "bigint") return expected("a number", value);
    const isFloat = this.kind.tag === "float64" || this.kind.tag === "float32";
    if (typeof value === "number" && !isFloat && !Number.isSafeInteger(value)) {
      return `${value} is not an exact integer`;
    }
    packed[at] = this.#convert(value);
    const stored = packed[at];
    const fits =
      isFloat && typeof value === "number"
        ? Number.isFinite(stored) === Number.isFinite(value)
        : stored <= value && stored >= value;
    return fits ? undefined : `${value} does not fit ${this.name}`;
  }
}

/** Reads a narrower integer column for a plugin that declared int64. */
class AsBigInt extends Type<bigint> {
  readonly #actual: Type;

  constructor(actual: Type) {
    super(int64.name, int64.kind);
    this.#actual = actual;
  }

  decode(arrays: Buffers[]) {
    return this.#actual.decode(arrays).map((value) => (value === null ? null : BigInt(value as number)));
  }

  encode(values: readonly unknown[], misfit: Misfit) {
    return int64.encode(values, misfit);
  }
}

class DecimalType extends Scalar<Decimal, Decimal | bigint> {
  readonly #scale: number;
  readonly #limit: bigint;

  constructor(precision: number, scale: number) {
    super(`DECIMAL(${precision},${scale})`, { tag: "decimal", val: { precision, scale } });
    if (![precision, scale].every(Number.isInteger) || scale < 0 || Math.max(scale, 1) > precision) {
      throw new RangeError(`there is no type ${this.name}`);
    }
    if (precision > 38) throw new RangeError(`${this.name} has more than 38 digits`);
    this.#scale = scale;
    this.#limit = 10n ** BigInt(precision);
  }

  decode(arrays: Buffers[]) {
    const array = takeArray(arrays);
    const low = new BigUint64Array(array.data.buffer);
    const high = new BigInt64Array(array.data.buffer);
    const values: Decimal[] = [];
    for (let word = 0; word < low.length; word += 2) {
      values.push(new Decimal((high[word + 1] << 64n) | low[word], this.#scale));
    }
    return withNulls(values, array);
  }

  encode(values: readonly unknown[], misfit: Misfit) {
    const words = new BigInt64Array(values.length * 2);
    storeEach(values, misfit, (given, at) => {
      const value = typeof given === "bigint" ? new Decimal(given) : given;
      if (!(value instanceof Decimal)) return expected("a Decimal", value);
      const scaled = value.round(this.#scale);
      if (value.scale > this.#scale && !scaled.equals(value))
        return `${value} has too many places for ${this}`;
      if (scaled.units >= this.#limit || -scaled.units >= this.#limit) return `${value} does not fit ${this}`;
      words[at * 2] = scaled.units;
      words[at * 2 + 1] = scaled.units >> 64n;
    });
    return [arrayOf(values, words)];
  }
}

function endsOf(parts: readonly { length: number }[]): Int32Array {
  const offsets = new Int32Array(parts.length + 1);
  for (let at = 0, end = 0, length = parts.length; at < length; ) {
    end += parts[at].length;
    offsets[++at] = end;
  }
  return offsets;
}

class TextType extends Scalar<string> {
  override toBytes(value: string): Uint8Array {
    const fits = typeof value === "string" && value.isWellFormed();
    return fits ? fromByteString(toUtf8(value)) : super.toBytes(value);
  }

  override fromBytes(bytes: Uint8Array): string {
    return fromUtf8(toByteString(bytes));
  }

  decode(arrays: Buffers[]) {
    const array = takeArray(arrays);
    const offsets = offsetsOf(array);
    const bytes = toByteString(array.data);
    const values: (string | null)[] = [];
    for (let at = 0, length = array.length; at < length; at++) {
      values[at] = bytes.slice(offsets[at], offsets[at + 1]);
    }
    withNulls(values, array);
    return isAscii(bytes) ? values : values.map((value) => value && fromUtf8(value));
  }

  encode(values: readonly unknown[], misfit: Misfit) {
    let parts = values.slice() as string[];
    for (let at = 0, length = values.length; at < length; at++) {
      if (typeof parts[at] === "string") continue;
      if (isPresent(parts[at])) misfit(at, expected("a string", parts[at]));
      parts[at] = "";
    }
    let bytes = parts.join("");
    if (!isAscii(bytes)) {
      parts = parts.map((part, at) => {
        if (part.isWellFormed()) return toUtf8(part);
        misfit(at, "the string has half of a surrogate pair");
        return "";
      });
      bytes = parts.join("");
    }
    return [arrayOf(values, fromByteString(bytes), endsOf(parts))];
  }
}

class BinaryType extends Scalar<Uint8Array> {
  override toBytes(value: Uint8Array): Uint8Array {
    return value instanceof Uint8Array ? value.slice() : super.toBytes(value);
  }

  override fromBytes(bytes: Uint8Array): Uint8Array {
    return bytes.slice();
  }

  decode(arrays: Buffers[]) {
    const array = takeArray(arrays);
    const offsets = offsetsOf(array);
    const values: Uint8Array[] = [];
    for (let at = 0; at < array.length; at++) values[at] = array.data.slice(offsets[at], offsets[at + 1]);
    return withNulls(values, array);
  }

  encode(values: readonly unknown[], misfit: Misfit) {
    const parts = Array.from(values, (value, at) => {
      if (value instanceof Uint8Array) return value;
      if (isPresent(value)) misfit(at, expected("a Uint8Array", value));
      return NO_BYTES;
    });
    const offsets = endsOf(parts);
    const data = new Uint8Array(offsets[parts.length]);
    for (let at = 0; at < parts.length; at++) data.set(parts[at], offsets[at]);
    return [arrayOf(values, data, offsets)];
  }
}

/** Lets only Dates of the years 1 to 9999 through to `store`. */
function onlyDates(store: Store<Date>): Store<unknown> {
  return (value, at) => {
    if (!(value instanceof Date)) return expected("a Date", value);
    const time = value.getTime();
    if (time >= YEAR_1 && time < YEAR_10000) return store(value, at);
    return `${value.toJSON() ?? "an invalid Date"} is not within the years 1 to 9999`;
  };
}

const microsecondsOf = (value: Date): bigint =>
  value instanceof Timestamp ? value.microseconds : BigInt(value.getTime()) * 1000n;

class DateType extends Scalar<Date> {
  decode(arrays: Buffers[]) {
    const array = takeArray(arrays);
    const values = Array.from(new Int32Array(array.data.buffer), (day) => new Date(day * DAY));
    return withNulls(values, array);
  }

  encode(values: readonly unknown[], misfit: Misfit) {
    const days = new Int32Array(values.length);
    const store = onlyDates((value, at) => {
      if (microsecondsOf(value) % BigInt(DAY * 1000) !== 0n) {
        return `${value.toISOString()} is not midnight in UTC, as a DATE must be`;
      }
      days[at] = value.getTime() / DAY;
    });
    storeEach(values, misfit, store);
    return [arrayOf(values, days)];
  }
}

class TimestampType extends Scalar<Timestamp, Date> {
  decode(arrays: Buffers[]) {
    const array = takeArray(arrays);
    return withNulls(Array.from(new BigInt64Array(array.data.buffer), Timestamp.fromMicroseconds), array);
  }

  encode(values: readonly unknown[], misfit: Misfit) {
    const microseconds = new BigInt64Array(values.length);
    const store = onlyDates((value, at) => {
      microseconds[at] = microsecondsOf(value);
    });
    storeEach(values, misfit, store);
    return [arrayOf(values, microseconds)];
  }
}

type Integer<Read> = Scalar<Read, number | bigint>;

export const boolean: Scalar<boolean> = new BooleanType("BOOLEAN", { tag: "boolean" });
export const int8: Integer<number> = new NumberType("TINYINT", "int8", Int8Array, Number);
export const int16: Integer<number> = new NumberType("SMALLINT", "int16", Int16Array, Number, [int8]);
export const int32: Integer<number> = new NumberType("INTEGER", "int32", Int32Array, Number, [int8, int16]);
/** Reads an integer column of any width. */
export const int64: Integer<bigint> = new NumberType("BIGINT", "int64", BigInt64Array, BigInt, [
  int8,
  int16,
  int32,
]);
/** A number that is written becomes the nearest float32. */
export const float32: Scalar<number> = new NumberType("REAL", "float32", Float32Array, Number);
export const float64: Scalar<number> = new NumberType("DOUBLE", "float64", Float64Array, Number, [float32]);
export const text: Scalar<string> = new TextType("TEXT", { tag: "text" });
export const binary: Scalar<Uint8Array> = new BinaryType("BINARY", { tag: "binary" });
/** A Date at midnight in UTC. */
export const date: Scalar<Date> = new DateType("DATE", { tag: "date" });
/** A time on a clock without a zone, given as if the clock were in UTC. */
export const timestamp: Scalar<Timestamp, Date> = new TimestampType("TIMESTAMP", { tag: "timestamp" });
export const timestampTz: Scalar<Timestamp, Date> = new TimestampType("TIMESTAMPTZ", { tag: "timestamp-tz" });

/** Reads a decimal column of any precision and scale, and writes one of these. */
export function decimal(precision: number, scale: number): Scalar<Decimal, Decimal | bigint> {
  return new DecimalType(precision, scale);
}

const PLAIN = [
  boolean,
  int8,
  int16,
  int32,
  int64,
  float32,
  float64,
  text,
  binary,
  date,
  timestamp,
  timestampTz,
];

export function scalarOf(kind: Kind): Type {
  if (kind.tag === "decimal") return decimal(kind.val.precision, kind.val.scale);
  return PLAIN.find((type) => type.kind.tag === kind.tag) as Type;
}
