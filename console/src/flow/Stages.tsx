// Where a flow's time goes, by stage and by plugin, and which of its rules are broken.
import type { FlowDetail } from "../api/types";
import { count, duration, perRow, sum } from "../lib/format";
import { to } from "../lib/route";
import { costColumns } from "../plugins/costs";
import { Table } from "../ui/lists";
import { Card, Progress } from "../ui/parts";
import { Empty } from "../ui/states";

type Stage = FlowDetail["stages"][number];

const stageName = ({ name, step, plugin }: Stage) => (
  <>
    <span class="name">{name ?? step}</span>{" "}
    <span class="muted">
      {name && step}
      {plugin && (
        <>
          {" "}
          · <a href={to.plugins(plugin)}>{plugin}</a>
        </>
      )}
    </span>
  </>
);

export function Stages({ flow: { stages, plugin_costs, rules } }: { flow: FlowDetail }) {
  const total = sum(stages, (it) => it.seconds);
  return (
    <div class="columns">
      <Card title="Time by stage" note="Since the server started">
        {total && stages.some((it) => it.rows) ? (
          <Table
            label="Stages"
            rows={stages}
            keyOf={(it) => `${it.step} ${it.name}`}
            columns={[
              { title: "Stage", kind: "wide", cell: stageName },
              {
                title: "Share",
                cell: (it) => <Progress done={it.seconds / total} label="Share of the time" />,
              },
              { title: "Time", kind: "number", cell: (it) => duration(it.seconds) },
              { title: "Rows", kind: "number", cell: (it) => count(it.rows) },
              { title: "Per row", kind: "number", cell: perRow },
            ]}
          />
        ) : (
          <Empty title="No rows have come through yet" />
        )}
      </Card>
      {plugin_costs.length + rules.length > 0 && (
        <div class="stack">
          {plugin_costs.length > 0 && (
            <Card title="Time by plugin">
              <Table
                label="Plugins"
                rows={plugin_costs}
                keyOf={(it) => it.name}
                columns={[
                  {
                    title: "Plugin",
                    kind: "wide",
                    cell: (it) => (
                      <a class="name" href={to.plugins(it.name)}>
                        {it.name}
                      </a>
                    ),
                  },
                  ...costColumns<(typeof plugin_costs)[number]>((it) => it),
                ]}
              />
            </Card>
          )}
          {rules.length > 0 && (
            <Card title="Rules">
              <Table
                label="Rules"
                rows={rules}
                keyOf={(it) => it.name}
                columns={[
                  { title: "Rule", kind: "wide", cell: (it) => it.name },
                  { title: "Changes that broke it", kind: "number", cell: (it) => count(it.changes) },
                ]}
              />
            </Card>
          )}
        </div>
      )}
    </div>
  );
}
