// One plugin: its versions, its users and their costs, its limits, and rolling it back.
import { RefreshCw, Undo2 } from "lucide-preact";
import { useIsReader } from "../api/client";
import { alterPlugin } from "../api/statements";
import type { Plugin } from "../api/types";
import { to } from "../lib/route";
import { ActionButton } from "../shell/actions";
import { Badge } from "../ui/Badge";
import { Table, usePaged } from "../ui/lists";
import { Message } from "../ui/Message";
import { Card, Fields, Time } from "../ui/parts";
import { Callout, Empty } from "../ui/states";
import { costColumns } from "./costs";
import { Logs } from "./Logs";

type Version = Plugin["versions"][number];

const UNUSED = { calls: 0, rows: 0, failures: 0, seconds: 0 };
const short = (version: Version) => version.hash.slice(0, 12);

function Buttons({ plugin: { name, versions, is_rolled_back } }: { plugin: Plugin }) {
  const rollback = versions[1] && {
    title: `Roll ${name} back?`,
    consequence: `Its flows finish their sync and go on with version ${short(versions[1])}. Rows and state stay as they are, and the plugin's file is ignored until it changes.`,
  };
  const reload = {
    title: `Reload the file of ${name}?`,
    consequence: "This undoes the rollback: its flows go on with the file that is in plugins/.",
  };
  return (
    <div class="tools">
      {is_rolled_back && (
        <ActionButton
          verb="Reload file"
          icon={RefreshCw}
          sql={alterPlugin(name, "RELOAD")}
          confirm={reload}
        />
      )}
      {rollback && (
        <ActionButton verb="Roll back" icon={Undo2} sql={alterPlugin(name, "ROLLBACK")} confirm={rollback} />
      )}
    </div>
  );
}

function Users({ plugin: { used_by, costs } }: { plugin: Plugin }) {
  const costOf = new Map(costs.map((it) => [it.name, it]));
  const { shown, pager } = usePaged("users", used_by, 10);
  return (
    <Card title="Used by" note="Costs since the server started" tools={pager}>
      {shown.length ? (
        <Table
          label="Users"
          rows={shown}
          keyOf={(it) => it}
          columns={[
            {
              title: "Flow",
              kind: "wide",
              cell: (it) => (
                <a class="name" href={to.flow(it)}>
                  {it}
                </a>
              ),
            },
            ...costColumns<string>((it) => costOf.get(it) ?? UNUSED),
          ]}
        />
      ) : (
        <Empty title="No flow or view uses it" />
      )}
    </Card>
  );
}

function Versions({ versions }: { versions: Version[] }) {
  const hash = (it: Version) => (
    <span class="inline">
      <code title={it.hash}>{short(it)}</code> {it === versions[0] && <Badge tone="good">In force</Badge>}
    </span>
  );
  return (
    <Card title="Versions" note="Newest first">
      {versions.length ? (
        <Table
          label="Versions"
          rows={versions}
          keyOf={(it) => `${it.hash} ${it.taken_at}`}
          columns={[
            { title: "SHA-256", kind: "wide", cell: hash },
            { title: "Taken", cell: (it) => <Time at={it.taken_at} as="clock" /> },
            ...costColumns<Version>((it) => it.cost),
          ]}
        />
      ) : (
        <Empty title="No version has loaded yet" />
      )}
    </Card>
  );
}

export function PluginDetails({ plugin }: { plugin: Plugin }) {
  const { name, exports, stages, functions, limits, problem } = plugin;
  return (
    <div class="stack">
      <header class="heading">
        <h2>{name}</h2>
        <Buttons plugin={plugin} />
        <p class="facts">
          {exports && (
            <span>
              Exports <b>{exports}</b>
            </span>
          )}
          {stages.length > 0 && (
            <span>
              In stages <b>{stages.join(", ")}</b>
            </span>
          )}
          {functions.length > 0 && (
            <span>
              Functions <b>{functions.join(", ")}</b>
            </span>
          )}
        </p>
      </header>
      {problem && (
        <Callout tone="warn">
          <Message text={problem} />
        </Callout>
      )}
      <Versions versions={plugin.versions} />
      <Users plugin={plugin} />
      {!useIsReader() && <Logs name={name} />}
      {Object.keys(limits).length > 0 && (
        <Card title="Limits">
          <div class="limits padded">
            <Fields fields={Object.entries(limits)} />
          </div>
        </Card>
      )}
    </div>
  );
}
