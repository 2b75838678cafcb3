// Every statement that the console writes. Names and values enter SQL here, and nowhere else.
import { type Node, type ParseError, parseTree } from "jsonc-parser";
import type { Flow } from "./types";

export const quoted = (name: string) => `"${name.replaceAll('"', '""')}"`;
export const literal = (value: string | null) =>
  value === null ? "NULL" : `'${value.replaceAll("'", "''")}'`;

export const setState = (flow: string, state: "PAUSE" | "RESUME" | "CLEAN_AND_RESTART") =>
  `ALTER FLOW ${quoted(flow)} SET STATE = ${state}`;

export const restartTable = (flow: string, table: string) =>
  `ALTER FLOW ${quoted(flow)} RESTART TABLE ${quoted(table)}`;

export const cancelRebuild = (flow: string) => `CANCEL REBUILD ${quoted(flow)}`;

export const alterPlugin = (plugin: string, how: "ROLLBACK" | "RELOAD") =>
  `ALTER PLUGIN ${quoted(plugin)} ${how}`;

type Named = Pick<Flow, "name" | "kind">;
const KINDS = { flow: "FLOW", view: "MATERIALIZED VIEW", sink: "SINK" };

export const describe = ({ kind, name }: Named) => `DESCRIBE ${KINDS[kind]} ${quoted(name)}`;

export const alterQuery = ({ kind, name }: Named, query: string) =>
  `ALTER ${KINDS[kind]} ${quoted(name)} AS\n${query}`;

export const alterTransformations = (flow: string, names: string[]) =>
  `ALTER FLOW ${quoted(flow)}\n  SET TRANSFORMATIONS = (${names.map(literal).join(", ")})\n  WITH 'backfill' = 'true'`;

/** The statement starts on the second line, at its own column. */
export const explain = (statement: string) => `EXPLAIN\n${statement}`;

/** Here and below, `table` is as the API gives it: quoted already. */
export const sample = (table: string) => `SELECT * FROM ${table} LIMIT 100`;

/** Conditions on the entries of a quarantine. */
export const entries = {
  ofGroup: ({ stage, rule }: { stage: string; rule?: string | null }) =>
    `stage = ${literal(stage)} AND rule ${rule == null ? "IS NULL" : `= ${literal(rule)}`}`,
  upTo: (where: string, id: bigint) => `${where} AND id <= ${id}`,
  withIds: (ids: bigint[]) => (ids.length === 1 ? `id = ${ids[0]}` : `id IN (${ids.join(", ")})`),
};

const held = (table: string, where: string) => `FROM ${table} WHERE state = 'held' AND ${where}`;

export const countHeld = (table: string, where: string) => `SELECT count(*), max(id) ${held(table, where)}`;

export const listHeld = (table: string, where: string, limit: number, offset = 0) =>
  `SELECT id, to_unixtime(quarantined_at) AS at, source_table, position, op, reason, record,
    left(encode(raw, 'hex'), 8192) AS raw ${held(table, where)} ORDER BY id DESC LIMIT ${limit} OFFSET ${offset}`;

/** A list or a struct is edited as JSON, which Weir does not convert. It does convert the texts within. */
function nested(json: string): string {
  const errors: ParseError[] = [];
  const root = parseTree(json, errors);
  const write = ({ type, value, children = [], offset, length }: Node): string => {
    const parts = children.map(write).join(", ");
    if (type === "array") return `[${parts}]`;
    if (type === "object") return `named_struct(${parts})`;
    if (type === "property") return parts;
    return literal(type === "string" || type === "null" ? value : json.slice(offset, offset + length));
  };
  return root && !errors.length ? write(root) : literal(json);
}

/** A column, and a value for it as a record would spell it. */
export interface Cell {
  name: string;
  type: string;
  value: string | null;
}

const isNested = (type: string) => /^(STRUCT|MAP)\b|\[\]$/.test(type);

/** JSON tells neither bytes from text, nor a map from a struct. */
export const isAssignable = (type: string) => !(isNested(type) && /\b(BYTEA|MAP)\b/.test(type));

function expression({ type, value }: Cell): string {
  if (value === null) return literal(value);
  if (type === "BYTEA") return `decode(${literal(value)}, 'hex')`;
  return isNested(type) ? nested(value) : literal(value);
}

export const assignments = (cells: Cell[]) =>
  cells.map((it) => `${quoted(it.name)} = ${expression(it)}`).join(", ");

/** `set` is SQL. The line ends after it, so that a comment in it cannot swallow the WHERE. */
export const replay = (flow: string, where: string, set = "") =>
  `REPLAY QUARANTINE ${quoted(flow)}${set.trim() ? `\nSET ${set.trim()}\n` : " "}WHERE ${where}`;

export const discard = (flow: string, where: string) => `DISCARD QUARANTINE ${quoted(flow)} WHERE ${where}`;
