// A flow's throughput over the last minutes, in the room of a word.
import { useTrend } from "../api/queries";
import { rate, sum } from "../lib/format";

const [WIDTH, HEIGHT] = [200, 22];
const MOST_POINTS = 45;

function smoothed(values: number[]): number[] {
  const size = Math.ceil(values.length / MOST_POINTS) || 1;
  return Array.from({ length: Math.ceil(values.length / size) }, (_, at) => {
    const part = values.slice(at * size, (at + 1) * size);
    return sum(part, (it) => it) / part.length;
  });
}

export function Trend({ name }: { name: string }) {
  const rates = smoothed(useTrend(name).data?.rate ?? []);
  const peak = Math.max(0, ...rates);
  const y = (value: number) => HEIGHT - 1 - (peak ? value / peak : 0) * (HEIGHT - 2);
  const points = rates.map((it, at) => `${(at / (rates.length - 1)) * WIDTH},${y(it)}`).join(" ");
  return (
    <svg class="trend" viewBox={`0 0 ${WIDTH} ${HEIGHT}`} preserveAspectRatio="none" role="img">
      <title>The last 15 minutes, up to about {rate(peak)}</title>
      {rates.length > 1 && (
        <>
          <polygon points={`0,${HEIGHT} ${points} ${WIDTH},${HEIGHT}`} />
          <polyline points={points} />
        </>
      )}
    </svg>
  );
}
