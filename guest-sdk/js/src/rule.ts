/** Rules: they name the rows that break them. */

import { type Column, type Columns, Reader, type Row, type Schema } from "./columns.ts";
import type { Batch, RejectedRow } from "./contract.ts";
import { Rejection, Rejections, type Rows } from "./rejection.ts";
import { checkStyle, configurable, Stage } from "./stage.ts";
import { prefetchRows, type Stateful, withState } from "./state.ts";
import { expected, isPresent } from "./type.ts";

export interface Rule<R> extends Stateful<Row<R>> {
  reads: R;
  /** Returns `reject(reason)`, or nothing if the row passes. */
  row?: (row: Row<R>) => Rejection | null | undefined;
  /** In place of `row`: takes an array for each column, and calls `rows.reject(index, reason)`. */
  columns?: (columns: Columns<R>, rows: Rows) => undefined;
}

export interface RunningRule {
  plan: { reads: string[]; stateful: boolean };
  check(batch: Batch): RejectedRow[];
}

function start<R extends Schema>(definition: Rule<R>, input: readonly Column[]): RunningRule {
  checkStyle(definition);
  const { row, columns } = definition;
  const stateful = Boolean(definition.stateful);
  const reader = new Reader<R>(definition.reads, input);
  const check = (batch: Batch) => {
    const rejections = new Rejections(batch.rows);
    if (row) {
      const rowAt = reader.rows(batch);
      prefetchRows(definition, batch.rows, rowAt);
      for (let at = 0; at < batch.rows; at++) {
        const result = row(rowAt(at));
        if (result instanceof Rejection) rejections.reject(at, result.reason);
        else if (isPresent(result))
          throw new TypeError(`\`row\`: ${expected("reject() or nothing", result)}`);
      }
    } else {
      const result = columns?.(reader.columns(batch), rejections);
      if (isPresent(result)) throw new TypeError(`\`columns\`: ${expected("no result", result)}`);
    }
    return rejections.list();
  };
  return {
    plan: { reads: reader.names, stateful },
    check: (batch) => withState(stateful, () => check(batch)),
  };
}

/** Defines a plugin for `CREATE VALIDATION`. */
export function rule<R extends Schema>(definition: Rule<R>) {
  return new Stage("rule", (input) => start(definition, input));
}

/** Declares options, and a function that makes the rule from their values and the input's columns. */
rule.withOptions = configurable<RunningRule>("rule");
