// All that needs a person, gravest first: each with its cause and a way to act.
import type { ComponentChildren } from "preact";
import { useIsReader } from "../api/client";
import { usePlugins, useQuarantine } from "../api/queries";
import type { Flow, Overview } from "../api/types";
import { PauseOrResume } from "../flow/buttons";
import { count, sum } from "../lib/format";
import { quarantineTrouble, severity, type Trouble, troubleOf } from "../lib/health";
import { to } from "../lib/route";
import { useSteady } from "../lib/steady";
import { Badge } from "../ui/Badge";
import { usePaged } from "../ui/lists";
import { Message } from "../ui/Message";
import { Card } from "../ui/parts";
import { Callout } from "../ui/states";

interface Item extends Trouble {
  key: string;
  name: string;
  href: string;
  action: ComponentChildren;
}

const go = (href: string, text: string) => (
  <a class="button" href={href}>
    {text}
  </a>
);

function useItems(flows: Flow[]): Item[] {
  const isReader = useIsReader();
  const quarantines = new Map(useQuarantine().data?.flows.map((it) => [it.name, it]));
  const plugins = usePlugins().data?.plugins ?? [];
  const items: Item[] = [];
  const add = (kind: string, name: string, href: string, action: ComponentChildren, trouble?: Trouble) =>
    trouble && items.push({ ...trouble, key: `${kind} ${name}`, name, href, action });
  for (const flow of flows) {
    const [name, href] = [flow.name, to.flow(flow.name)];
    const action = flow.state === "PAUSED" ? <PauseOrResume flow={flow} /> : go(href, "Inspect");
    add("state", name, href, action, troubleOf(flow));
    const { groups = [], error } = quarantines.get(name) ?? {};
    const rules = groups.toSorted((a, b) => b.held - a.held).map((it) => it.rule ?? `${it.stage} errors`);
    const trouble: Trouble | undefined = error
      ? { tone: "warn", label: "Unreadable", cause: `Its quarantine cannot be read: ${error}` }
      : quarantineTrouble(
          flow,
          sum(groups, (it) => it.held),
          rules,
        );
    add("rows", name, href, !isReader && go(to.quarantine(name), "Review rows"), trouble);
  }
  for (const { name, problem } of plugins) {
    const href = to.plugins(name);
    if (problem)
      add("plugin", name, href, go(href, "Inspect"), { tone: "warn", label: "Plugin", cause: problem });
  }
  // A flow that is not current, even a paused one, matters more than some held rows.
  const rank = (it: Item) => (it.key.startsWith("rows") ? severity("good") : severity(it.tone));
  return items.sort((a, b) => rank(a) - rank(b));
}

export function Attention({ flows, hindrance }: Overview) {
  const items = useSteady(useItems(flows), (it) => it.key, true);
  const { shown, pager } = usePaged("trouble", items, 5);
  if (!items.length) return hindrance ? null : <Callout tone="good">Nothing is late or broken.</Callout>;
  return (
    <Card title="Needs attention" note={count(items.length)} tools={pager}>
      <ul class="attention steady">
        {shown.map((item) => (
          <li key={item.key}>
            <Badge tone={item.tone}>{item.label}</Badge>
            <a class="name" href={item.href}>
              {item.name}
            </a>
            <div>
              <Message text={item.cause} most={600} />
              {item.advice && <p class="muted">{item.advice}</p>}
            </div>
            <div class="tools">{item.action}</div>
          </li>
        ))}
      </ul>
    </Card>
  );
}
