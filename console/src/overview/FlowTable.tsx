// The figures of the flows that the graph shows.
import type { Flow } from "../api/types";
import { count, duration, rate } from "../lib/format";
import { isLate } from "../lib/health";
import { to } from "../lib/route";
import { Badge, StateBadge } from "../ui/Badge";
import { type Column, Table } from "../ui/lists";
import { Progress, Time } from "../ui/parts";

const COLUMNS: Column<Flow>[] = [
  {
    title: "Name",
    kind: "wide",
    cell: ({ name, kind }) => (
      <>
        <a class="name" href={to.flow(name)}>
          {name}
        </a>{" "}
        <span class="muted">{kind}</span>
      </>
    ),
  },
  {
    title: "State",
    cell: ({ state, backlog }) => (
      <>
        <StateBadge state={state} /> {backlog && <Progress done={backlog.done} label={backlog.what} />}
      </>
    ),
  },
  { title: "Rate", kind: "number", cell: (it) => rate(it.rate) },
  {
    title: "Lag",
    kind: "number",
    cell: (it) => (isLate(it) ? <Badge tone="warn">{duration(it.lag)}</Badge> : duration(it.lag)),
  },
  { title: "Read", kind: "number", cell: (it) => count(it.counts.read) },
  { title: "Written", kind: "number", cell: (it) => count(it.counts.written) },
  { title: "Quarantined", kind: "number", cell: (it) => count(it.counts.quarantined) },
  { title: "Last sync", kind: "number", cell: (it) => <Time at={it.last_sync_at} /> },
];

export const FlowTable = ({ flows }: { flows: Flow[] }) => (
  <Table label="Flows" rows={flows} keyOf={(it) => it.name} columns={COLUMNS} />
);
