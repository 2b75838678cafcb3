/** Scalar functions for SQL. */

import { checkedColumn } from "./columns.ts";
import type { Batch, Buffers, TypeNode } from "./contract.ts";
import { checkStyle } from "./stage.ts";
import type { Type, Value, Written } from "./type.ts";

export interface FunctionDefinition<A extends readonly Type[], T extends Type> {
  /** What SQL calls it. */
  name: string;
  takes: A;
  returns: T;
  /** Must give the same result for the same arguments. It is called for NULL too. */
  row?: (...values: { -readonly [I in keyof A]: Value<A[I]> }) => NoInfer<Written<T>>;
  /** In place of `row`: takes an array for each argument, and returns one. */
  columns?: (...columns: { -readonly [I in keyof A]: Value<A[I]>[] }) => NoInfer<readonly Written<T>[]>;
}

type Untyped = FunctionDefinition<Type[], Type>;

/** A function for SQL. Export it from the plugin's file, under any name. */
export class SqlFunction {
  readonly signature: { name: string; arguments: TypeNode[][]; returns: TypeNode[] };
  readonly #definition: Untyped;

  constructor(definition: Untyped) {
    checkStyle(definition);
    const { name, takes, returns } = definition;
    if (typeof name !== "string" || !Array.isArray(takes) || !returns) {
      throw new TypeError("a SQL function needs `name`, `takes` and `returns`");
    }
    this.signature = { name, arguments: takes.map((type) => type.nodes()), returns: returns.nodes() };
    this.#definition = definition;
  }

  call(batch: Batch): Buffers[] {
    const { name, takes, returns, row, columns } = this.#definition;
    const values = takes.map((type, place) => type.decode(batch.columns[place]));
    const label = `the result of ${name}`;
    const results = row
      ? byRow(row, values, batch.rows)
      : checkedColumn(label, columns?.(...values), batch.rows);
    return returns.encode(results, (_, reason) => {
      throw new TypeError(`${label}: ${reason}`);
    });
  }
}

function byRow(row: (...values: unknown[]) => unknown, columns: unknown[][], length: number): unknown[] {
  const results: unknown[] = [];
  const values: unknown[] = [];
  for (let at = 0; at < length; at++) {
    for (let place = 0; place < columns.length; place++) values[place] = columns[place][at];
    results[at] = row.apply(undefined, values);
  }
  return results;
}

/** Defines a function that SQL can call. A plugin may export several. */
export function sqlFunction<const A extends readonly Type[], T extends Type>(
  definition: FunctionDefinition<A, T>,
): SqlFunction {
  return new SqlFunction(definition as unknown as Untyped);
}
