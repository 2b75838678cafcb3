// The order of flows: trouble first, and otherwise each followed by those that read it.
import type { Flow } from "../api/types";
import { severity, troubleOf } from "../lib/health";

const collator = new Intl.Collator("en", { numeric: true });

export function troubleFirst(flows: Flow[]): Flow[] {
  const readers = new Map<string, Flow[]>();
  const byName = flows.toSorted((a, b) => collator.compare(a.name, b.name));
  for (const flow of byName) {
    for (const table of flow.reads) readers.set(table, [...(readers.get(table) ?? []), flow]);
  }
  const ordered = new Set<Flow>();
  const visit = (flow: Flow) => {
    if (ordered.has(flow)) return;
    ordered.add(flow);
    for (const table of flow.writes) readers.get(table)?.forEach(visit);
  };
  byName.filter((it) => it.kind === "flow").forEach(visit);
  byName.forEach(visit);
  const ranks = new Map(flows.map((it) => [it, severity(troubleOf(it)?.tone)]));
  return [...ordered].sort((a, b) => (ranks.get(a) ?? 0) - (ranks.get(b) ?? 0));
}
