// What a plugin has logged. It follows the end, unless the user has scrolled away from there.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useLogs } from "../api/queries";
import type { LogLine } from "../api/types";
import { clipped, matches } from "../lib/format";
import { Filter } from "../ui/lists";
import { Card, Scroll, Time } from "../ui/parts";
import { Empty, Loaded } from "../ui/states";

function Lines({ lines }: { lines: LogLine[] }) {
  const list = useRef<HTMLOListElement>(null);
  const before = list.current?.parentElement;
  const follows = !before || before.scrollHeight - before.scrollTop - before.clientHeight < 24;
  // Old lines leave at the top, which would move those that are being read.
  const kept = useRef(lines);
  if (follows || !before.matches(":hover, :focus")) kept.current = lines;
  useLayoutEffect(() => {
    const box = list.current?.parentElement;
    if (box && follows) box.scrollTop = box.scrollHeight;
  });
  return (
    <Scroll label="Lines of the log" class="log">
      <ol ref={list}>
        {kept.current.map(({ at, level, flow, message }, place) => (
          <li key={place}>
            <Time at={at} as="clock" />
            <span class={`level ${level}`}>{level}</span>
            <span class="muted">{flow}</span>
            <span class="said">{clipped(message)}</span>
          </li>
        ))}
      </ol>
    </Scroll>
  );
}

export function Logs({ name }: { name: string }) {
  const [filter, setFilter] = useState("");
  return (
    <Card
      title="Log"
      note="The last 200 lines"
      tools={<Filter label="Find in the log" value={filter} onChange={setFilter} />}
    >
      <Loaded query={useLogs(name)} what="the log">
        {({ lines }) => {
          const found = lines.filter((it) => matches(filter, it.message, it.level, it.flow));
          if (found.length) return <Lines lines={found} />;
          return (
            <Empty
              title={lines.length ? "Nothing matches" : "It has logged nothing since the server started"}
            />
          );
        }}
      </Loaded>
    </Card>
  );
}
