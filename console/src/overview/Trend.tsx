// A flow's throughput over the last minutes, in the room of a word.
import { useTrend } from "../api/queries";
import { rate } from "../lib/format";

const [WIDTH, HEIGHT] = [200, 22];

export function Trend({ name }: { name: string }) {
  const rates = useTrend(name).data?.rate ?? [];
  const peak = Math.max(0, ...rates);
  const y = (value: number) => HEIGHT - 1 - (peak ? value / peak : 0) * (HEIGHT - 2);
  const points = rates.map((it, at) => `${(at / (rates.length - 1)) * WIDTH},${y(it)}`).join(" ");
  return (
    <svg class="trend" width={WIDTH} height={HEIGHT} role="img">
      <title>At most {rate(peak)} in the last 15 minutes</title>
      {rates.length > 1 && (
        <>
          <polygon points={`0,${HEIGHT} ${points} ${WIDTH},${HEIGHT}`} />
          <polyline points={points} />
        </>
      )}
    </svg>
  );
}
