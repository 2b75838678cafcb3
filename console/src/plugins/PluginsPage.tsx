// The project's plugins, beside the chosen one.
import { Puzzle } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { usePlugins } from "../api/queries";
import type { Plugin } from "../api/types";
import { matches, perRow } from "../lib/format";
import { to, useTitle } from "../lib/route";
import { useSteady } from "../lib/steady";
import { Badge } from "../ui/Badge";
import { Filter } from "../ui/lists";
import { Empty, Loaded } from "../ui/states";
import { PluginDetails } from "./PluginDetails";
import "./plugins.css";

function Plugins(props: { plugins: Plugin[]; name: string | null }) {
  const [filter, setFilter] = useState("");
  const rank = (it: Plugin) => (it.problem ? 0 : it.used_by.length ? 1 : 2);
  const plugins = useSteady(
    props.plugins.toSorted((a, b) => rank(a) - rank(b)),
    (it) => it.name,
  );
  const first = useRef(plugins[0]?.name);
  const name = props.name ?? first.current;
  const chosen = plugins.find((it) => it.name === name);
  return (
    <div class="split">
      <nav class="card side steady" aria-label="Plugins">
        <Filter label="Find a plugin" value={filter} onChange={setFilter} />
        <ul>
          {plugins
            .filter((it) => matches(filter, it.name, ...it.used_by))
            .map((it) => (
              <li key={it.name}>
                <a href={to.plugins(it.name)} aria-current={it === chosen}>
                  <span>
                    <strong>{it.name}</strong>
                    <span class="muted">
                      {it.used_by.length ? `In ${it.used_by.join(", ")}` : "Not in use"}
                    </span>
                  </span>
                  {it.problem ? (
                    <Badge tone="warn">{it.is_rolled_back ? "Rolled back" : "Problem"}</Badge>
                  ) : (
                    !!it.versions[0]?.cost.rows && (
                      <span class="muted">{perRow(it.versions[0].cost)}/row</span>
                    )
                  )}
                </a>
              </li>
            ))}
        </ul>
      </nav>
      {chosen ? <PluginDetails key={name} plugin={chosen} /> : <Empty title={`There is no plugin ${name}`} />}
    </div>
  );
}

export function PluginsPage({ name }: { name: string | null }) {
  useTitle("Plugins");
  return (
    <>
      <h1 class="unseen">Plugins</h1>
      <Loaded query={usePlugins()} what="the plugins">
        {({ plugins }) =>
          plugins.length ? (
            <Plugins plugins={plugins} name={name} />
          ) : (
            <Empty icon={Puzzle} title="No plugins">
              <p>
                Put <code>NAME.wasm</code> in the project's <code>plugins/</code> folder, or start one with{" "}
                <code>weir plugin new</code>.
              </p>
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}
