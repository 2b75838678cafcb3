// Held rows, grouped by flow and rule, beside the chosen group.
import { Lock, ShieldCheck } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { useIsReader } from "../api/client";
import { useQuarantine } from "../api/queries";
import type { Quarantine } from "../api/types";
import { count, matches } from "../lib/format";
import { to, useTitle } from "../lib/route";
import { useSteady } from "../lib/steady";
import { Filter, usePaged } from "../ui/lists";
import { Time } from "../ui/parts";
import { Callout, Empty, Loaded } from "../ui/states";
import { Entries } from "./Entries";
import { type Group, groupsOf, keyOf, titleOf } from "./group";
import { Repair, type Target } from "./Repair";
import "./quarantine.css";

function GroupList({ groups, chosen }: { groups: Group[]; chosen?: Group }) {
  const [filter, setFilter] = useState("");
  const found = groups.filter((it) => matches(filter, it.flow.name, it.rule, it.stage));
  const { shown, pager } = usePaged("rules", found, 50, filter);
  return (
    <nav class="card side steady" aria-label="Rules">
      <Filter label="Find a flow or rule" value={filter} onChange={setFilter} />
      <ul>
        {shown.map((it) => (
          <li key={it.key}>
            <a href={to.quarantine(it.flow.name, it.stage, it.rule)} aria-current={it === chosen}>
              <span>
                <strong>{titleOf(it)}</strong>
                <span class="muted">
                  {it.flow.name} · <Time at={it.last_at} />
                </span>
              </span>
              <span class="count warn">{count(it.held)}</span>
            </a>
          </li>
        ))}
      </ul>
      {pager}
    </nav>
  );
}

interface GroupsProps {
  flows: Quarantine[];
  params: URLSearchParams;
  onRepair: (target: Target) => void;
}

function Groups({ flows, params, onRepair }: GroupsProps) {
  const groups = useSteady(flows.flatMap(groupsOf), (it) => it.key);
  const [flow, stage, rule] = ["flow", "stage", "rule"].map((it) => params.get(it));
  // A group that the address leaves open is chosen once, so that no new one takes its place.
  const last = useRef<Group | undefined>(undefined);
  const candidates = groups.filter((it) =>
    stage ? it.key === keyOf(flow, stage, rule) : !flow || it.flow.name === flow,
  );
  const chosen = candidates.find((it) => it.key === last.current?.key) ?? candidates[0];
  last.current = chosen;
  if (!groups.length) {
    return (
      <Empty icon={ShieldCheck} title="No rows are held">
        <p>A row that breaks a rule or cannot be decoded waits here, until you replay or discard it.</p>
      </Empty>
    );
  }
  return (
    <div class="split">
      <GroupList groups={groups} chosen={chosen} />
      {chosen ? (
        <Entries key={chosen.key} group={chosen} onRepair={onRepair} />
      ) : (
        <Empty icon={ShieldCheck} title={`${flow} holds no rows${stage ? ` for ${rule ?? stage}` : ""}`}>
          <p>The list has the rules that still hold some.</p>
        </Empty>
      )}
    </div>
  );
}

export function QuarantinePage({ params }: { params: URLSearchParams }) {
  useTitle("Quarantine");
  const query = useQuarantine(5);
  // It outlasts its group: a repaired row may break another rule, and so leave the group empty.
  const [repairing, setRepairing] = useState<Target>();
  return (
    <>
      <h1 class="unseen">Quarantine</h1>
      {useIsReader() ? (
        <Empty icon={Lock} title="A reader cannot see the quarantine">
          <p>It holds rows as they were before any masking.</p>
        </Empty>
      ) : (
        <Loaded query={query} what="the quarantine">
          {({ flows }) => (
            <>
              {flows
                .filter((it) => it.error)
                .map(({ name, error }) => (
                  <Callout key={name} tone="bad">
                    <p class="said">
                      The quarantine of {name} cannot be read: {error}
                    </p>
                  </Callout>
                ))}
              <Groups flows={flows} params={params} onRepair={setRepairing} />
            </>
          )}
        </Loaded>
      )}
      {repairing && <Repair target={repairing} onClose={() => setRepairing(undefined)} />}
    </>
  );
}
