// The first page: is anything late or broken, and how does the data run?
import { Workflow } from "lucide-preact";
import { useState } from "preact/hooks";
import { useOverview } from "../api/queries";
import type { Flow, Overview } from "../api/types";
import { count, duration, matches, plural, rate, sum } from "../lib/format";
import { isLate, troubleOf } from "../lib/health";
import { to, useTitle } from "../lib/route";
import { useSteady } from "../lib/steady";
import { Filter, usePaged } from "../ui/lists";
import { Card, Choice, Figure } from "../ui/parts";
import { Empty, Loaded } from "../ui/states";
import { Attention } from "./Attention";
import { FlowTable } from "./FlowTable";
import { Graph } from "./Graph";
import { troubleFirst } from "./order";
import "./overview.css";

const PAGE = 12;

function Totals({ flows, tables, hindrance }: Overview) {
  const own = flows.filter((it) => it.kind === "flow");
  const current = hindrance ? 0 : flows.filter((it) => !troubleOf(it)).length;
  const [latest] = flows.filter((it) => it.lag).sort((a, b) => (b.lag ?? 0) - (a.lag ?? 0));
  const rejecting = sum(flows, (it) => it.quarantine_rate);
  const read = sum(own, (it) => it.counts.read);
  const rejected = sum(flows, (it) => it.counts.quarantined);
  const kinds = (["flow", "view", "sink"] as const).flatMap((kind) => {
    const n = flows.filter((it) => it.kind === kind).length;
    return n ? plural(n, kind) : [];
  });
  return (
    <dl class="figures">
      <Figure label="Healthy" note={kinds.join(", ")}>
        {count(current)} <small>of {count(flows.length)}</small>
      </Figure>
      <Figure label="Reading" note={`${plural(read, "change")} in all`}>
        {rate(sum(own, (it) => it.rate))}
      </Figure>
      <Figure
        label="Greatest lag"
        note={latest?.name ?? "Nothing is known to wait"}
        tone={latest && isLate(latest) && "warn"}
      >
        {duration(latest?.lag ?? 0)}
      </Figure>
      <Figure label="Quarantining" note={`${plural(rejected, "change")} in all`}>
        {rate(rejecting)}
      </Figure>
      <Figure
        label="Tables"
        note={`from ${plural(new Set(flows.flatMap((it) => it.sources)).size, "source")}`}
      >
        {count(tables.length)}
      </Figure>
    </dl>
  );
}

function Pipelines({ overview }: { overview: Overview }) {
  const [filter, setFilter] = useState("");
  const [kind, setKind] = useState<Flow["kind"] | "all">("all");
  const ordered = useSteady(troubleFirst(overview.flows), (it) => it.name);
  const found = ordered.filter(
    (it) =>
      ["all", it.kind].includes(kind) && matches(filter, it.name, ...it.sources, ...it.reads, ...it.writes),
  );
  const { shown, pager } = usePaged("flows", found, PAGE, `${kind} ${filter}`);
  const kinds: [typeof kind, string][] = [
    ["all", "All"],
    ["flow", "Flows"],
    ["view", "Views"],
    ["sink", "Sinks"],
  ];
  const tools = (
    <>
      {pager}
      <Choice label="Kind" value={kind} onChange={setKind} options={kinds} />
      <Filter label="Find a flow, source or table" value={filter} onChange={setFilter} />
    </>
  );
  return (
    <Card title="Pipelines" tools={tools}>
      {shown.length ? (
        <div class="steady">
          <Graph flows={shown} sources={overview.sources} filter={filter} />
          <FlowTable flows={shown} />
        </div>
      ) : (
        <Empty title="Nothing matches" />
      )}
    </Card>
  );
}

export function OverviewPage() {
  useTitle("Overview");
  return (
    <>
      <h1 class="unseen">Overview</h1>
      <Loaded query={useOverview()} what="the overview">
        {(overview) =>
          overview.flows.length ? (
            <>
              <Attention {...overview} />
              <Totals {...overview} />
              <Pipelines overview={overview} />
            </>
          ) : (
            <Empty icon={Workflow} title="No flows yet">
              <p>
                Create a source and a flow in the <a href={to.sql()}>SQL editor</a>, or write them in the
                project's files and run <code>weir apply</code>. They appear here at once.
              </p>
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}
