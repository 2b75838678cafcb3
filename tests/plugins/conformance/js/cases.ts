// The conformance plugin's transform, which behaves as its option `case` says.

import {
  type Column,
  column,
  Decimal,
  date,
  decimal,
  float64,
  int32,
  int64,
  reject,
  State,
  Timestamp,
  text,
  timestampTz,
  transform,
} from "weir";

function echoed(input: readonly Column[]) {
  const own = input.filter(({ name }) => !name.startsWith("_"));
  return {
    reads: Object.fromEntries(own.map(({ name, type }) => [name, type])),
    writes: Object.fromEntries(own.map(({ name, type }) => [name, column(`out_${name}`, type)])),
  };
}

const compute = transform({
  reads: { n: int64, d: decimal(38, 10), t: text, day: date, at: timestampTz },
  writes: {
    n_next: int64,
    d_text: text,
    d_negated: decimal(38, 10),
    t_length: int32,
    t_reversed: text,
    day_text: text,
    at_later: timestampTz,
    at_text: text,
  },
  row: ({ n, d, t, day, at }) => ({
    n_next: n === null ? null : n + 1n,
    d_text: d?.toString(),
    d_negated: d?.negated(),
    t_length: t === null ? null : [...t].length,
    t_reversed: t && [...t].reverse().join(""),
    day_text: day?.toISOString().slice(0, 10),
    at_later: at && Timestamp.fromMicroseconds(at.microseconds + 1_000_000n),
    at_text: at?.toISOString(),
  }),
});

const repeat = transform({
  reads: { n: int64 },
  writes: { copy: int32 },
  row({ n }) {
    if (n !== null && n < 0n) return reject(`négatif: ${n}`);
    return Array.from({ length: Number(n) }, (_, copy) => ({ copy }));
  },
});

function total(when: bigint | undefined) {
  const totals = new State(int64);
  return transform({
    reads: { key: text, n: int64 },
    writes: { total: int64 },
    stateful: true,
    prefetch: ({ key }) => key ?? "",
    row({ key, n }) {
      key ??= "";
      if (n === null) {
        totals.delete(key);
        return { total: null };
      }
      const total = (totals.get(key) ?? 0n) + n;
      totals.set(key, total);
      if (n === when) throw new Error("asked to fail: é");
      return { total };
    },
  });
}

function explode(): never {
  throw new Error("asked to panic: é");
}

function misbehave(how: string | undefined): Decimal {
  const hoard: Uint8Array[] = [];
  switch (how) {
    case "error":
      throw new Error("asked to fail: é");
    case "panic":
      return explode();
    case "too_large":
      return new Decimal("1000.00");
    case "too_fine":
      return new Decimal("1.005");
    case "loop":
    case "memory":
      for (;;) if (how === "memory") hoard.push(new Uint8Array(1 << 20));
    default:
      throw new Error(`unknown how '${how}'`);
  }
}

function fault(how: string | undefined, when: bigint | undefined) {
  const usual = new Decimal("1.00");
  return transform({
    reads: { n: int64 },
    writes: { note: text, price: decimal(5, 2) },
    row: ({ n }) => ({ note: "ok", price: n === when ? misbehave(how) : usual }),
  });
}

const log = transform({
  reads: { t: text },
  writes: { note: text },
  row({ t }) {
    if (t !== null) console.info("saw", t);
    return { note: "ok" };
  },
});

const identity = transform({
  reads: { id: int64, amount: float64 },
  writes: { id: int64, amount: float64 },
  columns: (columns) => columns,
});

const mask = transform({
  reads: { email: text },
  writes: { email: text },
  row({ email }) {
    if (email === null) return { email };
    const at = email.lastIndexOf("@");
    if (at < 0) return { email: "***" };
    const first = at > 0 ? String.fromCodePoint(email.codePointAt(0) as number) : "";
    return { email: `${first}***${email.slice(at)}` };
  },
});

export const cases = transform.withOptions(
  {
    case: { help: "The behaviour to show", required: true },
    how: { help: "How `fault` fails" },
    when: { help: "The n at which to fail" },
    file: { help: "Unused in JavaScript, which has no files" },
    port: { help: "Unused in JavaScript, which has no sockets" },
    variable: { help: "Unused in JavaScript, which has no environment" },
  },
  (options, input) => {
    const when = options.when === undefined ? undefined : BigInt(options.when);
    const chosen = new Map([
      ["echo", transform({ ...echoed(input), row: (row) => row })],
      ["echo_columns", transform({ ...echoed(input), columns: (columns) => columns })],
      ["total", total(when)],
      ["fault", fault(options.how, when)],
      ...Object.entries({ compute, repeat, log, identity, mask }),
    ]).get(options.case);
    if (!chosen) throw new Error(`unknown case '${options.case}'`);
    return chosen;
  },
);
