// Turns flows into boxes and arrows, with many tables folded into one box.
import { Graph, layout, type Point } from "@dagrejs/dagre";
import type { Flow } from "../api/types";
import { matches } from "../lib/format";

export interface Box {
  id: string;
  kind: "source" | "flow" | "table" | "tables";
  /** Of `tables`, the flow that writes them. */
  name: string;
  /** How many tables it stands for. */
  folded?: number;
}

export interface Arrow {
  from: string;
  to: string;
  /** The flow whose changes run along it. */
  flow: string;
  isLookup?: boolean;
}

export interface Shape {
  boxes: Box[];
  arrows: Arrow[];
}

const MOST_TABLES = 3;
const SIZES = { source: [136, 48], flow: [232, 60], table: [184, 36], tables: [184, 36] } as const;

/** A table that another of these flows reads, or one of a few that `filter` finds, is never folded. */
export function shapeOf(flows: Flow[], filter: string): Shape {
  const boxes = new Map<string, Box>();
  const arrows: Arrow[] = [];
  const box = (kind: Box["kind"], name: string, folded?: number) => {
    const id = `${kind} ${name}`;
    boxes.set(id, { id, kind, name, folded });
    return id;
  };
  // A view and its table are one box.
  const views = new Map(
    flows.flatMap((it) => (it.kind === "view" ? it.writes.map((table) => [table, it.name]) : [])),
  );
  const table = (name: string) => (views.has(name) ? box("flow", views.get(name) ?? "") : box("table", name));
  const read = new Set(flows.flatMap((it) => it.reads));
  for (const { name: flow, kind, sources, reads, writes } of flows) {
    const id = box("flow", flow);
    for (const it of sources) arrows.push({ from: box("source", it), to: id, flow });
    for (const it of reads) arrows.push({ from: table(it), to: id, flow, isLookup: kind === "flow" });
    if (kind === "view") continue;
    const found = filter.trim() ? writes.filter((it) => matches(filter, it)).slice(0, MOST_TABLES) : [];
    const apart = writes.filter((it) => writes.length <= MOST_TABLES || read.has(it) || found.includes(it));
    for (const it of apart) arrows.push({ from: id, to: table(it), flow });
    const folded = writes.length - apart.length;
    if (folded) arrows.push({ from: id, to: box("tables", flow, folded), flow });
  }
  return { boxes: [...boxes.values()], arrows };
}

/** Level at both ends of each part. */
function curve(points: Point[]): string {
  const parts = points.map(({ x, y }, at) => {
    const last = points[at - 1];
    const middle = last && (last.x + x) / 2;
    return last ? `C${middle},${last.y} ${middle},${y} ${x},${y}` : `M${x},${y}`;
  });
  return parts.join("");
}

export function place({ boxes, arrows }: Shape) {
  const graph = new Graph().setGraph({ rankdir: "LR", nodesep: 16, edgesep: 8, ranksep: 56 });
  for (const { id, kind } of boxes) graph.setNode(id, { width: SIZES[kind][0], height: SIZES[kind][1] });
  for (const { from, to, isLookup } of arrows) graph.setEdge(from, to, { weight: isLookup ? 1 : 4 });
  // The boxes keep the order of their flows, so that trouble is at the top.
  layout(graph, { disableOptimalOrderHeuristic: true });
  const side = (id: string, sign: number) => {
    const { x, y, width } = graph.node(id);
    return { x: x + (sign * width) / 2, y };
  };
  const frame = (id: string) => {
    const { x, y, width, height } = graph.node(id);
    return { left: x - width / 2, top: y - height / 2, width, height };
  };
  const route = ({ from, to }: Arrow) => {
    // Between neighbouring columns there is only a midpoint, which would put a kink in the curve.
    const via: Point[] = graph.edge(from, to).points.slice(1, -1);
    const sign = graph.node(from).x <= graph.node(to).x ? 1 : -1;
    return curve([side(from, sign), ...(via.length > 1 ? via : []), side(to, -sign)]);
  };
  const { width = 0, height = 0 } = graph.graph();
  return {
    size: { width, height },
    boxes: boxes
      .map((it) => ({ ...it, frame: frame(it.id) }))
      .sort((a, b) => a.frame.left - b.frame.left || a.frame.top - b.frame.top),
    arrows: arrows.map((it) => ({ ...it, path: route(it) })),
  };
}
