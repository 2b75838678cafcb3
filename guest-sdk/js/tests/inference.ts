// What the type checker must infer from declarations, and what it must refuse. This file is never run.

import {
  column,
  type Decimal,
  decimal,
  dedup,
  int64,
  json,
  list,
  map,
  rule,
  sqlFunction,
  struct,
  type Timestamp,
  text,
  timestamp,
  transform,
} from "weir";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function is<Expected>(): <Found>(
  value: Found,
  ...proof: Same<Found, Expected> extends true ? [] : [never]
) => void;

transform.withOptions({ a: { default: "x" }, b: { required: true }, c: {} }, (options) => {
  is<string>()(options.a);
  is<string>()(options.b);
  is<string | undefined>()(options.c);
  return transform({
    reads: {
      n: column(options.a, int64),
      at: timestamp,
      prices: map(text, decimal(5, 2)),
      items: list(struct({ name: text })),
    },
    writes: { items: list(struct({ name: text })) },
    row({ n, at, prices, items }) {
      is<bigint | null>()(n);
      is<Timestamp | null>()(at);
      is<Map<string, Decimal | null> | null>()(prices);
      is<({ name: string | null } | null)[] | null>()(items);
      return { items };
    },
  });
});

// @ts-expect-error: a number is not text
transform({ reads: {}, writes: { a: text }, row: () => ({ a: 1 }) });
// @ts-expect-error: a written column is missing
transform({ reads: {}, writes: { a: text, b: text }, row: () => ({ a: "" }) });
// @ts-expect-error: a float is not exact
transform({ reads: {}, writes: { a: decimal(5, 2) }, columns: () => ({ a: [1.5] }) });
// @ts-expect-error: the column was not declared
rule({ reads: { a: text }, row: ({ b }) => b });
// @ts-expect-error: a rule rejects with a reason
rule({ reads: { a: text }, row: ({ a }) => a !== null });
// @ts-expect-error: the argument may be NULL
sqlFunction({ name: "f", takes: [text], returns: int64, row: (a) => a.length });
// @ts-expect-error: the set-up makes another kind
rule.withOptions({}, () => transform({ reads: {}, writes: {}, row: () => [] }));

dedup({
  reads: { key: text },
  stores: json<number[]>(),
  key: ({ key }) => key,
  decide(_, stored) {
    is<number[] | undefined>()(stored);
    return { keep: true, store: [1] };
  },
});
