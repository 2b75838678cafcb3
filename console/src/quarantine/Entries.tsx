// The rows of one group, as of when it was opened: an action on all of them spares those that came later.
import { keepPreviousData, useQuery } from "@tanstack/preact-query";
import { Play, Trash2, Wrench } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { discard, entries, replay } from "../api/statements";
import { Alter } from "../flow/buttons";
import { count, plural } from "../lib/format";
import { to } from "../lib/route";
import { ActionButton } from "../shell/actions";
import { usePages } from "../ui/lists";
import { Time } from "../ui/parts";
import { Callout, Empty, Loaded } from "../ui/states";
import { EntryRow } from "./EntryRow";
import { type Entry, type Group, measure, readEntries, titleOf } from "./group";
import type { Target } from "./Repair";

const PAGE = 20;

function useEntries({ key, flow: { table }, ...group }: Group) {
  const highest = useRef<bigint | undefined>(undefined);
  const [total, setTotal] = useState(0);
  const { start, pager } = usePages("rows", total, PAGE);
  const query = useQuery({
    queryKey: ["entries", key, start],
    gcTime: 0,
    refetchOnWindowFocus: false,
    placeholderData: keepPreviousData,
    async queryFn({ signal }) {
      const all = entries.ofGroup(group);
      const upTo = highest.current;
      const known = upTo === undefined ? undefined : await measure(table, entries.upTo(all, upTo), signal);
      // Once none of those is left, the newer ones take their place.
      const { held, ...last } = known?.held ? known : await measure(table, all, signal);
      highest.current = last.highest;
      const where = entries.upTo(all, last.highest);
      const rows = await readEntries(table, where, PAGE, start, signal);
      setTotal(held);
      return { where, held, rows };
    },
  });
  const showNewer = () => {
    highest.current = undefined;
    void query.refetch();
  };
  return { query, pager, showNewer };
}

function Buttons(props: {
  target: Target;
  suffix?: string;
  of?: string;
  onRepair: (target: Target) => void;
}) {
  const { target, suffix = "", of } = props;
  const flow = target.flow.name;
  const rows = plural(target.rows, "row");
  const discarding = {
    title: `Discard ${rows}?`,
    consequence: "A discarded row never reaches the table, and cannot be replayed afterwards.",
    isDangerous: true,
  };
  const replaying = {
    title: `Replay ${rows}?`,
    consequence: "They go through the flow's present stages. One that fails again stays held.",
  };
  return (
    <div class="tools">
      <button type="button" aria-label={of && `Repair ${of}`} onClick={() => props.onRepair(target)}>
        <Wrench />
        Repair{suffix}
      </button>
      <ActionButton
        verb={`Replay${suffix}`}
        of={of}
        icon={Play}
        sql={replay(flow, target.where)}
        confirm={target.rows > 1 ? replaying : undefined}
      />
      <ActionButton
        verb={`Discard${suffix}`}
        of={of}
        icon={Trash2}
        sql={discard(flow, target.where)}
        confirm={discarding}
      />
    </div>
  );
}

export function Entries({ group, onRepair }: { group: Group; onRepair: (target: Target) => void }) {
  const { query, pager, showNewer } = useEntries(group);
  const [ticked, setTicked] = useState<bigint[]>([]);
  const { flow } = group;
  const canAct = flow.kind === "flow";
  const { rows = [], held = 0, where = "" } = query.data ?? {};
  const selected = rows.filter((it) => ticked.includes(it.id));
  const targetOf = (some: Entry[]): Target => ({
    flow,
    where: entries.withIds(some.map((it) => it.id)),
    rows: some.length,
    example: some[0],
  });
  const buttons = (target: Target, suffix?: string, of?: string) =>
    canAct && <Buttons target={target} suffix={suffix} of={of} onRepair={onRepair} />;
  const tick = (id: bigint) =>
    setTicked(ticked.includes(id) ? ticked.filter((it) => it !== id) : [...ticked, id]);
  return (
    <div class="stack">
      <header class="heading">
        <h2>{titleOf(group)}</h2>
        <span class="muted">{group.rule && group.stage}</span>
        {selected.length
          ? buttons(targetOf(selected), ` ${selected.length} selected`)
          : held > 1 && buttons({ flow, where, rows: held, example: rows[0] }, ` all ${count(held)}`)}
        {!canAct && (
          <div class="tools">
            <Alter flow={flow} />
          </div>
        )}
        <p class="facts">
          <span>
            In <a href={to.flow(flow.name)}>{flow.name}</a>
          </span>
          <span>
            First{" "}
            <b>
              <Time at={group.first_at} />
            </b>
          </span>
          <span>
            Latest{" "}
            <b>
              <Time at={group.last_at} />
            </b>
          </span>
        </p>
      </header>
      {!canAct && (
        <Callout tone="warn">
          A {flow.kind}'s rows are not replayed or discarded. Each leaves the quarantine when it changes in
          the input, or when the query is altered.
        </Callout>
      )}
      <section class="card" aria-label="Held rows">
        <header>
          {canAct && (
            <input
              type="checkbox"
              aria-label="Select the rows of this page"
              checked={rows.length > 0 && selected.length === rows.length}
              indeterminate={selected.length > 0 && selected.length < rows.length}
              onChange={() => setTicked(selected.length === rows.length ? [] : rows.map((it) => it.id))}
            />
          )}
          <h3>{query.data ? plural(held, "held row") : "Held rows"}</h3>
          <span class="muted">Newest first</span>
          <div class="tools">
            {query.data && (
              <button type="button" onClick={showNewer}>
                {group.held > held && !query.isFetching
                  ? `Show ${count(group.held - held)} newer`
                  : "Refresh"}
              </button>
            )}
            {pager}
          </div>
        </header>
        <Loaded query={query} what="the rows">
          {() =>
            rows.length ? (
              <ul class="entries">
                {rows.map((it) => (
                  <EntryRow
                    key={`${it.id}`}
                    entry={it}
                    isTicked={ticked.includes(it.id)}
                    onTick={canAct ? () => tick(it.id) : undefined}
                  >
                    {buttons(targetOf([it]), "", `entry ${it.id}`)}
                  </EntryRow>
                ))}
              </ul>
            ) : (
              <Empty title="None of these rows is held any more" />
            )
          }
        </Loaded>
      </section>
    </div>
  );
}
