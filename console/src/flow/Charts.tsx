// A flow's throughput, lag and quarantine rate over time.
import { useState } from "preact/hooks";
import { useSeries } from "../api/queries";
import { duration, rate } from "../lib/format";
import { Chart, DURATIONS } from "../ui/Chart";
import { Card, Choice } from "../ui/parts";
import { Empty, Loaded } from "../ui/states";

const PERIODS: [number, string][] = [
  [300, "5 min"],
  [900, "15 min"],
  [3600, "1 h"],
  [21_600, "6 h"],
  [86_400, "24 h"],
];

export function Charts({ name }: { name: string }) {
  const [seconds, setSeconds] = useState(900);
  const periods = <Choice label="Period" value={seconds} options={PERIODS} onChange={setSeconds} />;
  return (
    <Card title="Over time" note="Kept since the server started" tools={periods}>
      <div class="charts">
        <Loaded query={useSeries(name, seconds)} what="the charts">
          {(series) =>
            series.at.length < 2 ? (
              <Empty title="The first measurements are being taken" />
            ) : (
              <>
                <Chart title="Throughput" hue="accent" at={series.at} values={series.rate} format={rate} />
                <Chart
                  title="Greatest lag"
                  hue="busy"
                  at={series.at}
                  values={series.lag}
                  format={duration}
                  steps={DURATIONS}
                />
                <Chart
                  title="Quarantine rate"
                  hue="warn"
                  at={series.at}
                  values={series.quarantine_rate}
                  format={rate}
                />
              </>
            )
          }
        </Loaded>
      </div>
    </Card>
  );
}
