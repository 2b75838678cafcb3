// The figures of the flows that the graph shows.
import type { Flow } from "../api/types";
import { count, duration, rate } from "../lib/format";
import { isLate } from "../lib/health";
import { to } from "../lib/route";
import { Badge, StateBadge } from "../ui/Badge";
import { type Column, Table } from "../ui/lists";
import { Progress, Time } from "../ui/parts";
import { Trend } from "./Trend";

const COLUMNS: Column<Flow>[] = [
  {
    title: "Name",
    cell: ({ name }) => (
      <a class="name cut" href={to.flow(name)} title={name}>
        {name}
      </a>
    ),
  },
  { title: "Kind", isMinor: true, cell: (it) => <span class="muted">{it.kind}</span> },
  {
    title: "State",
    kind: "wide",
    cell: ({ state, backlog }) => (
      <span class="inline">
        <StateBadge state={state} />
        {backlog && <Progress done={backlog.done} label={backlog.what} />}
      </span>
    ),
  },
  { title: "Throughput", isMinor: true, cell: (it) => <Trend name={it.name} /> },
  { title: "Rate", kind: "number", cell: (it) => rate(it.rate) },
  {
    title: "Lag",
    kind: "number",
    cell: (it) => (isLate(it) ? <Badge tone="warn">{duration(it.lag)}</Badge> : duration(it.lag)),
  },
  { title: "Read", kind: "number", cell: (it) => count(it.counts.read) },
  { title: "Written", kind: "number", isMinor: true, cell: (it) => count(it.counts.written) },
  { title: "Quarantined", kind: "number", cell: (it) => count(it.counts.quarantined) },
  { title: "Last sync", kind: "number", isMinor: true, cell: (it) => <Time at={it.last_sync_at} /> },
];

export const FlowTable = ({ flows }: { flows: Flow[] }) => (
  <Table label="Flows" rows={flows} keyOf={(it) => it.name} columns={COLUMNS} />
);
