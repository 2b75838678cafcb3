// One measure over time, drawn by uPlot. Its caption has the value under the pointer, or else the latest.
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import UPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { clock, NONE } from "../lib/format";
import { useStore } from "../lib/store";
import { theme } from "../lib/theme";

interface Props {
  title: string;
  /** The name of a colour in base.css. */
  hue: string;
  at: number[];
  values: (number | null)[];
  format: (value: number) => string;
  /** The distances that the values' axis may have between its lines. */
  steps?: number[];
}

const HEIGHT = 150;

/** Round lengths of time, in seconds. */
export const DURATIONS = [
  ...[0.001, 0.01, 0.1, 1].flatMap((unit) => [1, 2, 5].map((it) => it * unit)),
  ...[10, 15, 30],
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60),
  ...[1, 2, 3, 6, 12].map((hours) => hours * 3600),
  ...[1, 2, 5, 10, 30, 100, 1000, 10_000].map((days) => days * 86_400),
];

function options(
  host: HTMLElement,
  { hue, format, steps }: Pick<Props, "hue" | "format" | "steps">,
): UPlot.Options {
  // A canvas knows no variables, so the element resolves them.
  const colour = (name: string) => {
    host.style.color = `var(--${name})`;
    return getComputedStyle(host).color;
  };
  const axis = {
    stroke: colour("muted"),
    font: `11px ${getComputedStyle(host).fontFamily}`,
    ticks: { show: false },
  };
  const time = (seconds: number, step: number) =>
    new Date(seconds * 1000).toTimeString().slice(0, step < 60 ? 8 : 5);
  const stroke = colour(hue);
  return {
    width: host.clientWidth,
    height: HEIGHT,
    padding: [8, 22, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, sync: { key: "time" } },
    scales: { y: { range: (_, __, most) => [0, most > 0 ? most * 1.15 : 1] } },
    axes: [
      {
        ...axis,
        size: 26,
        space: 64,
        incrs: DURATIONS.filter((it) => it >= 5),
        grid: { show: false },
        values: (_, ticks, _a, _s, step) => ticks.map((it) => time(it, step)),
      },
      {
        ...axis,
        size: 54,
        space: 26,
        ...(steps && { incrs: steps }),
        grid: { stroke: colour("line"), width: 1 },
        values: (_, ticks) => ticks.map(format),
      },
    ],
    series: [{}, { stroke, width: 1.5, fill: stroke.replace(")", ", 0.1)"), points: { show: false } }],
  };
}

export function Chart({ title, hue, at, values, format, steps }: Props) {
  const host = useRef<HTMLDivElement>(null);
  const [plot, setPlot] = useState<UPlot>();
  const [pointed, setPointed] = useState<number | null>();
  const look = useStore(theme);
  // biome-ignore lint/correctness/useExhaustiveDependencies: the colours are those of the theme
  useLayoutEffect(() => {
    const element = host.current;
    if (!element) return;
    const hooks = { setCursor: [(it: UPlot) => setPointed(it.cursor.idx)] };
    const made = new UPlot({ ...options(element, { hue, format, steps }), hooks }, [[], []], element);
    const observer = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    observer.observe(element);
    setPlot(made);
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [hue, format, steps, look]);
  useEffect(() => plot?.setData([at, values]), [plot, at, values]);

  const say = (value: number | null | undefined) => (value == null ? NONE : format(value));
  const most = values.reduce<number>((high, it) => Math.max(high, it ?? 0), 0);
  const when = pointed == null ? undefined : at[pointed];
  return (
    <figure class="chart">
      <figcaption>
        {title}
        <span class="muted">{when ? clock(new Date(when * 1000)) : `peak ${say(most)}`}</span>
        <strong>{say(values.at(pointed ?? -1))}</strong>
      </figcaption>
      <div ref={host} role="img" aria-label={`${title} over time`} />
    </figure>
  );
}
