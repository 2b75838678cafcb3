// The rows that one flow holds for one rule, and how they are read.
import { execute, records } from "../api/client";
import { countHeld, listHeld } from "../api/statements";
import type { Quarantine } from "../api/types";
import { readRecord, textOfHex } from "../lib/record";

export type Group = Quarantine["groups"][number] & { flow: Quarantine; key: string };

export const keyOf = (...parts: (string | null | undefined)[]) => JSON.stringify(parts);

export const groupsOf = (flow: Quarantine): Group[] =>
  flow.groups.map((it) => ({ ...it, flow, key: keyOf(flow.name, it.stage, it.rule) }));

const WITHOUT_RULE: Record<string, string> = {
  decode: "Could not be decoded",
  write: "Could not be written",
};

export const titleOf = ({ rule, stage }: Pick<Group, "rule" | "stage">) =>
  rule ?? WITHOUT_RULE[stage] ?? `Failed in ${stage}`;

export async function measure(table: string, where: string, signal?: AbortSignal) {
  const [held, highest] = (await execute(countHeld(table, where), signal)).rows[0] ?? [];
  return { held: Number(held ?? 0), highest: BigInt(highest ?? 0) };
}

export async function readEntries(
  table: string,
  where: string,
  limit: number,
  offset = 0,
  signal?: AbortSignal,
) {
  type Name = "id" | "at" | "source_table" | "position" | "op" | "reason" | "record" | "raw";
  return records<Name>(await execute(listHeld(table, where, limit, offset), signal)).map((it) => ({
    id: BigInt(it.id ?? 0),
    at: Number(it.at) * 1000,
    sourceTable: it.source_table,
    origin: [it.op, it.source_table, it.position].filter(Boolean).join(" · "),
    reason: it.reason ?? "",
    fields: readRecord(it.record ?? "").fields,
    raw: it.raw && textOfHex(it.raw),
  }));
}

export type Entry = Awaited<ReturnType<typeof readEntries>>[number];
