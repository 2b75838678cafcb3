// One flow, view or sink: its state, its figures, and what can be done to it.
import { useIsReader } from "../api/client";
import { useFlow } from "../api/queries";
import type { FlowDetail } from "../api/types";
import { count, duration, plural, rate } from "../lib/format";
import { isLate, troubleOf } from "../lib/health";
import { to, useTitle } from "../lib/route";
import { StateBadge } from "../ui/Badge";
import { Message } from "../ui/Message";
import { Figure, Links, Progress, Time } from "../ui/parts";
import { Callout, Loaded } from "../ui/states";
import { Alter, CancelRebuild, PauseOrResume, Restart } from "./buttons";
import { Charts } from "./Charts";
import { Definition } from "./Definition";
import { SourceTables } from "./SourceTables";
import { Stages } from "./Stages";
import { Syncs } from "./Syncs";
import "./flow.css";

function Lineage({ flow: { kind, sources, reads, writes } }: { flow: FlowDetail }) {
  return (
    <p class="facts">
      {sources.length > 0 && (
        <span>
          Source <b>{sources.join(", ")}</b>
        </span>
      )}
      {reads.length > 0 && (
        <span>
          {kind === "flow" ? "Looks up" : "Reads"} <Links names={reads} href={to.sql} />
        </span>
      )}
      {writes.length > 0 && (
        <span>
          Writes <Links names={writes} href={to.sql} />
        </span>
      )}
    </p>
  );
}

function Condition({ flow }: { flow: FlowDetail }) {
  const trouble = troubleOf(flow);
  return (
    <>
      {trouble && (
        <Callout tone={trouble.tone}>
          <strong>{trouble.label}</strong>
          <Message text={trouble.cause} />
          {trouble.advice && <p class="muted">{trouble.advice}</p>}
        </Callout>
      )}
      {flow.last_error && flow.last_error !== flow.error && (
        <details class="last-error">
          <summary>The last error that it had</summary>
          <Message text={flow.last_error} />
        </details>
      )}
    </>
  );
}

function Figures({ flow }: { flow: FlowDetail }) {
  const { read, written, quarantined, dropped } = flow.counts;
  const review = !useIsReader() && quarantined > 0 && <a href={to.quarantine(flow.name)}>Review held rows</a>;
  return (
    <dl class="figures">
      <Figure label="Read" note={rate(flow.rate)}>
        {count(read)}
      </Figure>
      <Figure label="Written" note={`to ${plural(flow.writes.length, "table")}`}>
        {count(written)}
      </Figure>
      <Figure label="Quarantined" note={review}>
        {count(quarantined)}
      </Figure>
      <Figure label="Dropped" note="Filtered or duplicate">
        {count(dropped)}
      </Figure>
      <Figure
        label="Lag"
        tone={isLate(flow) && "warn"}
        note={
          flow.last_sync_at ? (
            <>
              Synced <Time at={flow.last_sync_at} />
            </>
          ) : (
            "No sync yet"
          )
        }
      >
        {duration(flow.lag)}
      </Figure>
    </dl>
  );
}

function Details({ flow, isDefinition }: { flow: FlowDetail; isDefinition: boolean }) {
  const transformations = flow.stages.flatMap((it) => (it.step === "transformation" && it.name) || []);
  return (
    <>
      <header class="heading">
        <h1>{flow.name}</h1>
        <span class="muted">{flow.kind}</span>
        <StateBadge state={flow.state} />
        {flow.backlog && (
          <span class="muted">
            <Progress done={flow.backlog.done} label={flow.backlog.what} /> of {flow.backlog.what}
          </span>
        )}
        <div class="tools">
          <CancelRebuild flow={flow} />
          <PauseOrResume flow={flow} />
          <Alter flow={flow} transformations={transformations} />
          <Restart flow={flow} />
        </div>
        <Lineage flow={flow} />
      </header>
      <Condition flow={flow} />
      <nav class="tabs ruled" aria-label="Parts of this page">
        <a href={to.flow(flow.name)} aria-current={isDefinition ? undefined : "page"}>
          Activity
        </a>
        <a href={to.flow(flow.name, "definition")} aria-current={isDefinition ? "page" : undefined}>
          Definition
        </a>
      </nav>
      {isDefinition ? (
        <Definition name={flow.name} />
      ) : (
        <>
          <Figures flow={flow} />
          <Charts name={flow.name} />
          {flow.tables.length > 0 && <SourceTables flow={flow} />}
          <Stages flow={flow} />
          <Syncs syncs={flow.syncs} />
        </>
      )}
    </>
  );
}

export function FlowPage({ name, tab }: { name: string; tab: string | null }) {
  useTitle(name);
  const query = useFlow(name);
  return (
    <>
      {!query.data && <h1 class="unseen">{name}</h1>}
      <Loaded query={query} what="the flow">
        {(flow) => <Details flow={flow} isDefinition={tab === "definition"} />}
      </Loaded>
    </>
  );
}
