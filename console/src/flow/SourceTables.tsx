// The state of each table that a flow reads from its database, trouble first.
import { useState } from "preact/hooks";
import { useIsReader } from "../api/client";
import { restartTable } from "../api/statements";
import type { FlowDetail, SourceTable } from "../api/types";
import { count, duration, matches } from "../lib/format";
import { severity, type Tone } from "../lib/health";
import { to } from "../lib/route";
import { useSteady } from "../lib/steady";
import { ActionButton } from "../shell/actions";
import { Badge, STATES } from "../ui/Badge";
import { Filter, Table, usePaged } from "../ui/lists";
import { Message } from "../ui/Message";
import { Card, Progress } from "../ui/parts";
import { Empty } from "../ui/states";

const PAGE = 10;

type Shown = SourceTable & { tone: Tone; label: string };

/** A table keeps its state while its flow reads nothing. */
function look(flow: FlowDetail, table: SourceTable): [Tone, string] {
  if (table.is_waiting) return ["warn", "Waiting"];
  const isStopped = flow.state === "PAUSED" || (flow.state === "FAILED" && !flow.source_tables.failed);
  const isFollowed = table.state === "INCREMENTAL_REPLICATION";
  return isFollowed && (isStopped || flow.is_rebuilding) ? ["idle", "On hold"] : STATES[table.state];
}

const isUnderWay = ({ progress }: SourceTable) => progress != null && progress > 0 && progress < 1;
const rank = (it: Shown) => severity(it.tone) - (it.warnings.length || isUnderWay(it) ? 0.5 : 0);

const nameAndTrouble = ({ name, error, warnings }: SourceTable) => (
  <>
    <span class="name">{name}</span>
    {error && <Message text={error} />}
    {warnings.map((it) => (
      <p key={it} class="said muted">
        Warning: {it}
      </p>
    ))}
  </>
);

const state = (it: Shown) => (
  <span class="inline">
    <Badge tone={it.tone}>{it.label}</Badge>
    {it.state === "SNAPSHOT_REPLICATION" && it.progress != null && (
      <Progress done={it.progress} label="Copied" />
    )}
  </span>
);

const destination = ({ destination: it }: SourceTable) =>
  it && (
    <a class="cut" href={to.sql(it)} title={it}>
      {it}
    </a>
  );

export function SourceTables({ flow }: { flow: FlowDetail }) {
  const [filter, setFilter] = useState("");
  const canRestart = !useIsReader() && flow.can_restart_tables;
  const labelled = flow.tables.map((it) => {
    const [tone, label] = look(flow, it);
    return { ...it, tone, label };
  });
  const tables = useSteady(
    labelled.toSorted((a, b) => rank(a) - rank(b)),
    (it) => it.name,
  );
  const found = tables.filter((it) => matches(filter, it.name, it.destination, it.label));
  const { shown, pager } = usePaged("tables", found, PAGE, filter);
  const labels = tables.map((it) => it.label.toLowerCase());
  const tally = [...new Set(labels)].map(
    (label) => `${count(labels.filter((it) => it === label).length)} ${label}`,
  );
  const reload = ({ name }: SourceTable) => {
    const consequence =
      "The table is copied again in the background, and takes the old one's place in one commit. An append-only table keeps its history, and gets every row again.";
    const confirm = { title: `Reload ${name}?`, consequence };
    return <ActionButton verb="Reload" of={name} sql={restartTable(flow.name, name)} confirm={confirm} />;
  };
  const tools = tables.length > PAGE && (
    <>
      {pager}
      <Filter label="Find a table" value={filter} onChange={setFilter} />
    </>
  );
  return (
    <Card title="Source tables" note={tally.join(", ")} tools={tools}>
      <div class="steady">
        {shown.length ? (
          <Table
            label="Source tables"
            rows={shown}
            keyOf={(it) => it.name}
            columns={[
              { title: "Table", kind: "wide", cell: nameAndTrouble },
              { title: "State", cell: state },
              { title: "Destination", isMinor: true, cell: destination },
              { title: "Lag", kind: "number", cell: (it) => duration(it.lag) },
              { title: "Read", kind: "number", cell: (it) => count(it.counts.read) },
              { title: "Written", kind: "number", isMinor: true, cell: (it) => count(it.counts.written) },
              {
                title: "Quarantined",
                kind: "number",
                isMinor: true,
                cell: (it) => count(it.counts.quarantined),
              },
              canRestart && { title: "Action", kind: "number", cell: reload },
            ]}
          />
        ) : (
          <Empty title="Nothing matches" />
        )}
      </div>
    </Card>
  );
}
