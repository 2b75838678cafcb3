// A flow's latest commits.
import type { FlowDetail } from "../api/types";
import { count, duration } from "../lib/format";
import { type Column, Table, usePaged } from "../ui/lists";
import { Card, Time } from "../ui/parts";
import { Empty } from "../ui/states";

type Sync = FlowDetail["syncs"][number];

const remarks = ({ note, rules }: Sync) =>
  [note, ...Object.entries(rules).map(([rule, n]) => `${rule}: ${count(n)}`)].filter(Boolean).join(" · ");

const COLUMNS: Column<Sync>[] = [
  { title: "Sync", cell: (it) => it.sync },
  { title: "Committed", cell: (it) => <Time at={it.committed_at} as="clock" /> },
  { title: "Notes and broken rules", kind: "wide", cell: remarks },
  { title: "Took", kind: "number", cell: (it) => duration(it.seconds) },
  { title: "Read", kind: "number", cell: (it) => count(it.counts.read) },
  { title: "Written", kind: "number", cell: (it) => count(it.counts.written) },
  { title: "Quarantined", kind: "number", cell: (it) => count(it.counts.quarantined) },
  { title: "Dropped", kind: "number", cell: (it) => count(it.counts.dropped) },
];

export function Syncs({ syncs }: { syncs: Sync[] }) {
  const { shown, pager } = usePaged("syncs", syncs, 10);
  return (
    <Card title="Recent syncs" tools={pager}>
      {shown.length ? (
        <Table label="Syncs" rows={shown} keyOf={(it) => it.sync} columns={COLUMNS} />
      ) : (
        <Empty title="No sync has read a change yet" />
      )}
    </Card>
  );
}
