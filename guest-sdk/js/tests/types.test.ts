import "./base64.ts";
import assert from "node:assert/strict";
import { test } from "node:test";
import { Decimal } from "../src/decimal.ts";
import { list, map, struct, typeOf } from "../src/nested.ts";
import * as scalars from "../src/scalars.ts";
import { Timestamp } from "../src/timestamp.ts";
import type { Type } from "../src/type.ts";

const { binary, boolean, date, decimal, float32, float64, int8, int32, int64, text, timestamp } = scalars;

function cross(type: Type, values: unknown[], reader = typeOf(type.nodes())) {
  const misfits = new Map<number, string>();
  const arrays = type.encode(values, (at, reason) => misfits.set(at, reason));
  return { values: reader.decode(arrays), misfits };
}

test("values survive, beside NULL and beside a value that does not fit", () => {
  const cases: [Type, unknown[]][] = [
    [boolean, [true, false]],
    [int8, [-128, 0, 127]],
    [int64, [-(2n ** 63n), 2n ** 63n - 1n]],
    [float64, [-0, Number.NaN, Number.NEGATIVE_INFINITY, 0.1]],
    [decimal(38, 10), [new Decimal(1n - 10n ** 38n, 10), new Decimal(2n ** 63n, 10)]],
    [text, ["", "\ufeffé🦀", "%41\0"]],
    [binary, [new Uint8Array(), Uint8Array.of(0, 255)]],
    [date, [new Date("0001-01-01"), new Date("9999-12-31")]],
    [list(struct({ a: list(text) })), [[], [null, { a: ["x", null] }, { a: null }]]],
    [map(text, int32), [new Map(), new Map([["a", null]])]],
  ];
  for (const [type, values] of cases) {
    const crossed = cross(type, [Symbol(), null, undefined, ...values]);
    assert.deepEqual(crossed.values.slice(1), [null, null, ...values]);
    assert.deepEqual([...crossed.misfits.keys()], [0]);
    assert.deepEqual(cross(type, []).values, []);
  }
});

test("a value that does not fit is named, and never rounded or wrapped", () => {
  const cases: [Type, unknown, string][] = [
    [int8, 128, "128 does not fit TINYINT"],
    [int32, 1.5, "1.5 is not an exact integer"],
    [int32, "1", "expected a number, found string"],
    [int64, true, "expected a number, found boolean"],
    [int64, 2 ** 53, "9007199254740992 is not an exact integer"],
    [int64, 2n ** 63n, "9223372036854775808 does not fit BIGINT"],
    [float32, 1e39, "1e+39 does not fit REAL"],
    [float64, 2n ** 53n + 1n, "9007199254740993 does not fit DOUBLE"],
    [decimal(5, 2), new Decimal("1.005"), "1.005 has too many places for DECIMAL(5,2)"],
    [decimal(5, 2), -1000n, "-1000 does not fit DECIMAL(5,2)"],
    [decimal(5, 2), 1.5, "expected a Decimal, found number"],
    [text, "\ud83e", "the string has half of a surrogate pair"],
    [
      date,
      Timestamp.fromMicroseconds(1n),
      "1970-01-01T00:00:00.000001Z is not midnight in UTC, as a DATE must be",
    ],
    [timestamp, new Date(Number.NaN), "an invalid Date is not within the years 1 to 9999"],
    [list(struct({ a: int8 })), [{ a: 1 }, { a: 300 }], "member 'a': 300 does not fit TINYINT"],
    [struct({ a: int8 }), { b: 1 }, "the object has no 'a'"],
    [map(text, text), new Map([[null, ""]]), "a key cannot be NULL"],
  ];
  for (const [type, value, reason] of cases) {
    assert.deepEqual([...cross(type, [null, value]).misfits], [[1, reason]]);
  }
});

test("a declared type reads any column whose values it holds exactly", () => {
  const actual = struct({ Extra: text, N: list(int8) });
  const reader = struct({ n: list(int64) }).reading(actual);
  assert.deepEqual(cross(actual, [{ Extra: "", N: [1, null] }], reader).values, [
    { Extra: "", n: [1n, null] },
  ]);
  assert.equal(int32.reading(int64), undefined);
  assert.equal(float64.reading(int64), undefined);
  assert.equal(list(text).reading(list(binary)), undefined);
});

test("a stored value has the bytes that it has in a column, and is checked likewise", () => {
  assert.deepEqual(int64.toBytes(-2), Uint8Array.of(254, 255, 255, 255, 255, 255, 255, 255));
  assert.equal(int64.fromBytes(int64.toBytes(2n ** 53n + 1n)), 2n ** 53n + 1n);
  assert.equal(text.fromBytes(text.toBytes("é🦀")), "é🦀");
  assert.equal(boolean.fromBytes(boolean.toBytes(true)), true);
  assert.equal(`${decimal(5, 2).fromBytes(decimal(5, 2).toBytes(-3n))}`, "-3.00");
  assert.throws(() => int8.toBytes(128), /128 does not fit TINYINT/);
  assert.throws(() => text.toBytes(1 as never), /expected a string/);
  assert.throws(() => int32.fromBytes(int64.toBytes(1n)), /8 stored bytes are not one INTEGER/);
});
