// The statements that define a flow, and how they have changed.
import { useHistory } from "../api/queries";
import type { Revision } from "../api/types";
import { Code, CodeDiff } from "../ui/Code";
import { usePaged } from "../ui/lists";
import { Card, Time } from "../ui/parts";
import { Loaded } from "../ui/states";

const byName = (revision: Revision) =>
  new Map(revision.statements.map((it) => [`${it.kind} ${it.name}`, it.sql]));

function Changes({ from, to }: { from: Revision; to: Revision }) {
  const [before, after] = [byName(from), byName(to)];
  const changed = [...new Set([...after.keys(), ...before.keys()])].filter(
    (it) => before.get(it) !== after.get(it),
  );
  if (!changed.length) return <p class="muted">No statement's text changed.</p>;
  return (
    <>
      {changed.map((it) => (
        <CodeDiff key={it} before={before.get(it) ?? ""} after={after.get(it) ?? ""} />
      ))}
    </>
  );
}

function History({ revisions }: { revisions: Revision[] }) {
  const steps = revisions.map((to, at) => ({ to, from: revisions[at + 1], number: revisions.length - at }));
  const { shown, pager } = usePaged("revisions", steps, 8);
  return (
    <Card title="History" note="Newest first" tools={pager}>
      <ol class="history">
        {shown.map(({ from, to, number }) => (
          <li key={number} class="stack">
            <h3 class="inline">
              Revision {number} <span class="muted">{to.at && <Time at={to.at} as="clock" />}</span>
            </h3>
            {from ? <Changes from={from} to={to} /> : <p class="muted">The earliest that is known.</p>}
          </li>
        ))}
      </ol>
    </Card>
  );
}

export const Definition = ({ name }: { name: string }) => (
  <Loaded query={useHistory(name)} what="the definition">
    {({ revisions }) => (
      <div class="columns">
        <Card title="Present definition">
          <div class="stack padded">
            {revisions[0]?.statements.map((it) => (
              <Code key={`${it.kind} ${it.name}`} sql={it.sql} />
            ))}
          </div>
        </Card>
        <History revisions={revisions} />
      </div>
    )}
  </Loaded>
);
