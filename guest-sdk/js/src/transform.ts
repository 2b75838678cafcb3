/** Transforms: they add or replace columns, and may drop, repeat or reject rows. */

import {
  type Column,
  type Columns,
  checkedColumn,
  declaredColumns,
  type KeyedColumn,
  Reader,
  type Row,
  type Schema,
  type WrittenColumns,
  type WrittenRow,
} from "./columns.ts";
import type { Batch, Buffers, Field, RejectedRow } from "./contract.ts";
import { findByName } from "./names.ts";
import { Rejection, Rejections, type Rows } from "./rejection.ts";
import { checkStyle, configurable, Stage } from "./stage.ts";
import { prefetchRows, type Stateful, withState } from "./state.ts";

export interface TransformRows extends Rows {
  /** Drops or repeats rows: gives, for each returned value, the index of its input row, in order. */
  select(indices: readonly number[]): void;
}

export interface Transform<R, W> extends Stateful<Row<R>> {
  reads: R;
  /** A column that the input has is replaced, and the others are added. */
  writes: W;
  /** Returns the row's new values; or an array of such rows, empty to drop it; or `reject(reason)`. */
  row?: (row: Row<R>) => NoInfer<WrittenRow<W> | readonly WrittenRow<W>[]> | Rejection;
  /** In place of `row`: takes and returns an array for each column. */
  columns?: (columns: Columns<R>, rows: TransformRows) => NoInfer<WrittenColumns<W>>;
}

export interface RunningTransform {
  plan: { reads: string[]; writes: Field[]; stateful: boolean };
  apply(batch: Batch): { rows: Uint32Array | null; columns: Buffers[][]; rejected: RejectedRow[] };
}

interface Output {
  /** The input row of each output row. `null`: the same rows. */
  origins: readonly number[] | null;
  columns: (readonly unknown[])[];
}

function unusable(result: unknown, key?: string): TypeError {
  if (result instanceof Promise) return new TypeError("a plugin's function cannot be async");
  if (key !== undefined) return new TypeError(`the plugin returned no '${key}', which it declares in writes`);
  return new TypeError(
    `\`row\` returned ${result}; return an object, an array ([] drops the row) or reject()`,
  );
}

function applyByRow<R>(
  row: (row: R) => unknown,
  rowAt: (at: number) => R,
  keys: readonly string[],
  { length, reject }: Rows,
): Output {
  const width = keys.length;
  const columns = keys.map((): unknown[] => []);
  const origins: number[] = [];
  let count = 0;
  const emit = (result: unknown, origin: number) => {
    if (result instanceof Rejection) return reject(origin, result.reason);
    if (typeof result !== "object" || result === null) throw unusable(result);
    for (let place = 0; place < width; place++) {
      const value = (result as Record<string, unknown>)[keys[place]];
      if (value === undefined && !(keys[place] in result)) throw unusable(result, keys[place]);
      columns[place][count] = value;
    }
    if (width === 0 && result instanceof Promise) throw unusable(result);
    origins[count++] = origin;
  };
  let repeats = false;
  for (let at = 0; at < length; at++) {
    const result = row(rowAt(at));
    if (Array.isArray(result)) {
      repeats ||= result.length > 1;
      for (const each of result) emit(each, at);
    } else {
      emit(result, at);
    }
  }
  return { origins: repeats || count !== length ? origins : null, columns };
}

function applyByColumn(
  run: (rows: TransformRows) => unknown,
  keys: readonly string[],
  { length, reject }: Rows,
): Output {
  let origins = null as readonly number[] | null;
  const select = (indices: readonly number[]) => {
    origins = Array.from(indices);
    if (!origins.every((at, i) => Number.isInteger(at) && at >= (indices[i - 1] ?? 0) && at < length)) {
      throw new RangeError(`select takes indices below ${length} that never descend`);
    }
  };
  const result = run({ length, reject, select }) as Record<string, unknown> | undefined;
  if (result instanceof Promise) throw unusable(result);
  const due = origins?.length ?? length;
  const columns = keys.map((key) => {
    if (result?.[key] === undefined) throw unusable(result, key);
    return checkedColumn(`'${key}'`, result[key], due);
  });
  return { origins, columns };
}

function encode(writes: readonly KeyedColumn[], { origins, columns }: Output, rejections: Rejections) {
  const encoded = writes.map(({ name, type }, place) =>
    type.encode(columns[place], (at, reason) => {
      rejections.reject(origins?.[at] ?? at, `column '${name}': ${reason}`);
    }),
  );
  return { rows: origins && new Uint32Array(origins), columns: encoded, rejected: rejections.list() };
}

function start<R extends Schema, W extends Schema>(
  definition: Transform<R, W>,
  input: readonly Column[],
): RunningTransform {
  checkStyle(definition);
  const { row, columns } = definition;
  const stateful = Boolean(definition.stateful);
  const reader = new Reader<R>(definition.reads, input);
  const writes = declaredColumns(definition.writes).map((written) => ({
    ...written,
    name: findByName(input, written.name)?.name ?? written.name,
  }));
  const keys = writes.map(({ key }) => key);
  const run = (batch: Batch, rows: Rows): Output => {
    if (!row) return applyByColumn((rows) => columns?.(reader.columns(batch), rows), keys, rows);
    const rowAt = reader.rows(batch);
    prefetchRows(definition, batch.rows, rowAt);
    return applyByRow(row, rowAt, keys, rows);
  };
  const fields = writes.map(({ name, type }) => ({ name, dataType: type.nodes() }));
  return {
    plan: { reads: reader.names, writes: fields, stateful },
    apply(batch) {
      const rejections = new Rejections(batch.rows);
      return withState(stateful, () => encode(writes, run(batch, rejections), rejections));
    },
  };
}

/** Defines a plugin for `CREATE TRANSFORMATION`. */
export function transform<R extends Schema, W extends Schema>(definition: Transform<R, W>) {
  return new Stage("transform", (input) => start(definition, input));
}

/** Declares options, and a function that makes the transform from their values and the input's columns. */
transform.withOptions = configurable<RunningTransform>("transform");
