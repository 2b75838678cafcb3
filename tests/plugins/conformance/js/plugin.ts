// The conformance plugin: its rule, deduplication policy and functions. Its transform has a file of its own.

import { boolean, Decimal, decimal, dedup, int64, list, reject, rule, State, sqlFunction, text } from "weir";

export { cases } from "./cases.ts";

const counts = new State(int64);

export const limit = rule.withOptions(
  {
    max: { help: "The largest n, or the most rows", required: true },
    counted: { help: "Whether to count rows instead", default: "false" },
  },
  (options) => {
    const max = BigInt(options.max);
    if (options.counted !== "true") {
      return rule({
        reads: { n: int64 },
        row: ({ n }) => (n !== null && n > max ? reject(`${n} is over ${max}`) : undefined),
      });
    }
    return rule({
      reads: { n: int64 },
      stateful: true,
      row() {
        const seen = (counts.get("seen") ?? 0n) + 1n;
        counts.set("seen", seen);
        if (seen > max) return reject("too many");
      },
    });
  },
);

export const rising = dedup({
  reads: { key: text, n: int64 },
  stores: int64,
  key: ({ key }) => key,
  decide(row, stored) {
    const n = row.n ?? 0n;
    return stored === undefined || n > stored ? { keep: true, store: n } : { keep: false };
  },
});

export const shout = sqlFunction({
  name: "shout",
  takes: [text],
  returns: text,
  row: (value) => (value === null ? null : `${value}!`),
});

export const addCents = sqlFunction({
  name: "add_cents",
  takes: [decimal(12, 2), int64],
  returns: decimal(12, 2),
  row: (amount, cents) => (cents === null ? null : amount?.plus(new Decimal(cents, 2))),
});

export const isMissing = sqlFunction({
  name: "is_missing",
  takes: [int64],
  returns: boolean,
  columns: (values) => values.map((value) => value === null),
});

export const words = sqlFunction({
  name: "words",
  takes: [text],
  returns: list(text),
  row: (value) => value?.split(" "),
});

export const checked = sqlFunction({
  name: "checked",
  takes: [int64],
  returns: int64,
  row(value) {
    if (value === 13n) throw new Error("asked to fail: é");
    return value;
  },
});
