// The graph from sources through flows to tables and views. Its boxes are links.
import { Database, Files, Layers, Radio, Table2 } from "lucide-preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Flow, Overview } from "../api/types";
import { duration, plural, rate } from "../lib/format";
import { troubleOf } from "../lib/health";
import { to } from "../lib/route";
import { STATES, ToneIcon } from "../ui/Badge";
import { Scroll } from "../ui/parts";
import { type Box, place, shapeOf } from "./layout";

const LEAST_ZOOM = 0.78;

const pixels = (frame: Record<string, number>) =>
  Object.fromEntries(Object.entries(frame).map(([side, value]) => [side, `${value}px`]));

function FlowBox({ flow }: { flow: Flow }) {
  const trouble = troubleOf(flow);
  const [tone, label] = trouble ? [trouble.tone, trouble.label] : STATES[flow.state];
  return (
    <a class={`box flow ${tone}`} href={to.flow(flow.name)} title={flow.name}>
      <span class="row">
        <strong>{flow.name}</strong>
        <span class="kind">{flow.kind}</span>
      </span>
      <span class="row figures-line">
        <span class="state">
          <ToneIcon tone={tone} />
          {label}
        </span>
        <span>{rate(flow.rate)}</span>
        {flow.lag != null && <span>lag {duration(flow.lag)}</span>}
      </span>
      {flow.backlog && <progress value={flow.backlog.done} aria-label={flow.backlog.what} />}
    </a>
  );
}

function PlainBox({ box: { kind, name, folded = 0 }, type }: { box: Box; type?: string }) {
  if (kind === "source") {
    const Icon = type === "kafka" ? Radio : type === "files" ? Files : Database;
    return (
      <div class="box source" title={name}>
        <Icon />
        <span>
          <strong>{name}</strong>
          <span class="muted">{type}</span>
        </span>
      </div>
    );
  }
  return (
    <a class={`box ${kind}`} href={folded ? to.flow(name) : to.sql(name)} title={folded ? undefined : name}>
      {folded ? <Layers /> : <Table2 />}
      <span>{folded ? plural(folded, "table") : name}</span>
    </a>
  );
}

/** Shrinks the canvas to the width that it has, as far as it stays legible. */
function useFit(width: number) {
  const canvas = useRef<HTMLDivElement>(null);
  const [room, setRoom] = useState(width);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([seen]) => seen && setRoom(seen.contentRect.width));
    if (canvas.current?.parentElement) observer.observe(canvas.current.parentElement);
    return () => observer.disconnect();
  }, []);
  return { canvas, zoom: Math.max(LEAST_ZOOM, Math.min(1, room / width)) };
}

export function Graph(props: { flows: Flow[]; sources: Overview["sources"]; filter: string }) {
  // Only a change of the shape lays the graph out again.
  const shape = JSON.stringify(shapeOf(props.flows, props.filter));
  const { size, boxes, arrows } = useMemo(() => place(JSON.parse(shape)), [shape]);
  const { canvas, zoom } = useFit(size.width);
  const flows = new Map(props.flows.map((it) => [it.name, it]));
  const types = new Map(props.sources.map((it) => [it.name, it.type]));
  return (
    <Scroll label="Graph" class="graph">
      <div ref={canvas} class="canvas" style={{ ...pixels(size), zoom: `${zoom}` }}>
        <svg aria-hidden="true" {...size}>
          <marker
            id="head"
            viewBox="0 0 8 8"
            refX="8"
            refY="4"
            markerWidth="7"
            markerHeight="7"
            markerUnits="userSpaceOnUse"
            orient="auto"
          >
            <path d="M0 0L8 4L0 8z" />
          </marker>
          {arrows.map(({ from, to, flow, isLookup, path }) => {
            const manner = isLookup ? "lookup" : flows.get(flow)?.rate ? "moving" : "";
            return <path key={`${from}>${to}`} class={`arrow ${manner}`} d={path} marker-end="url(#head)" />;
          })}
        </svg>
        {boxes.map((box) => {
          const flow = box.kind === "flow" && flows.get(box.name);
          return (
            <div key={box.id} style={pixels(box.frame)}>
              {flow ? <FlowBox flow={flow} /> : <PlainBox box={box} type={types.get(box.name)} />}
            </div>
          );
        })}
      </div>
    </Scroll>
  );
}
