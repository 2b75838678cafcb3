import "./base64.ts";
import assert from "node:assert/strict";
import { test } from "node:test";
import util from "node:util";
import { Decimal } from "../src/decimal.ts";
import { TextDecoder, TextEncoder } from "../src/encoding.ts";
import { Timestamp } from "../src/timestamp.ts";

test("decimal arithmetic is exact, and halves round away from zero", () => {
  const cases: [Decimal, string][] = [
    [new Decimal("0.1").plus("0.20"), "0.30"],
    [new Decimal("-.5").minus(1n), "-1.5"],
    [new Decimal("1.5e3").times("1e-4"), "0.1500"],
    [new Decimal("2.345").round(2), "2.35"],
    [new Decimal("-2.345").round(2), "-2.35"],
    [new Decimal("-0.004").round(2), "0.00"],
    [new Decimal(2n).dividedBy("-0.3", 3), "-6.667"],
    [new Decimal(-5n, 3).abs(), "0.005"],
  ];
  for (const [found, expected] of cases) assert.equal(`${found}`, expected);
  assert.ok(new Decimal("1.5").equals("1.50"));
  assert.equal(new Decimal("9").compare("10"), -1);
});

test("a decimal refuses what would be inexact", () => {
  for (const text of ["", ".", "1,5", " 1", "NaN"]) assert.throws(() => new Decimal(text), SyntaxError);
  assert.throws(() => new Decimal(0.1 as never), TypeError);
  assert.throws(() => new Decimal("9") < new Decimal("10"), TypeError);
  assert.throws(() => new Decimal("1").dividedBy(0n, 2), RangeError);
});

test("a timestamp keeps its microseconds through copies and setters", () => {
  const before1970 = Timestamp.fromMicroseconds(-1n);
  assert.equal(before1970.toISOString(), "1969-12-31T23:59:59.999999Z");
  assert.equal(new Timestamp(before1970).microseconds, -1n);
  before1970.setUTCSeconds(60);
  assert.equal(before1970.microseconds, 999_999n);
  assert.equal(new Timestamp("1970-01-01T01:00:00.00012+01:00").microseconds, 120n);
});

test("TextDecoder agrees with Node's on every short run of telling bytes, whole or streamed", () => {
  const telling = [0x41, 0x80, 0xbb, 0xbf, 0xc2, 0xe0, 0xed, 0xef, 0xf0, 0xf4];
  const size = telling.length;
  for (let number = 0; number < size ** 4; number++) {
    const bytes = Uint8Array.from(
      [0, 1, 2, 3],
      (place) => telling[Math.floor(number / size ** place) % size],
    );
    const expected = new util.TextDecoder().decode(bytes);
    const decoder = new TextDecoder();
    assert.equal(decoder.decode(bytes), expected);
    const cut = number % 4;
    const start = decoder.decode(bytes.subarray(0, cut), { stream: true });
    assert.equal(start + decoder.decode(bytes.subarray(cut)), expected);
  }
  assert.throws(() => new TextDecoder("utf8", { fatal: true }).decode(Uint8Array.of(0xff)), TypeError);
});

test("TextEncoder agrees with Node's", () => {
  const text = "aé€🦀\ud800%41";
  assert.deepEqual(new TextEncoder().encode(text), new util.TextEncoder().encode(text));
  for (let room = 0; room < 18; room++) {
    const expected = new util.TextEncoder().encodeInto(text, new Uint8Array(room));
    assert.deepEqual(new TextEncoder().encodeInto(text, new Uint8Array(room)), expected);
  }
});
