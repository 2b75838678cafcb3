// Chooses the page, and keeps one that breaks from taking the console with it.
import { Compass } from "lucide-preact";
import { useErrorBoundary } from "preact/hooks";
import { FlowPage } from "../flow/FlowPage";
import { to } from "../lib/route";
import { OverviewPage } from "../overview/OverviewPage";
import { PluginsPage } from "../plugins/PluginsPage";
import { QuarantinePage } from "../quarantine/QuarantinePage";
import { SqlPage } from "../sql/SqlPage";
import { Empty, Failure } from "../ui/states";

export function Page({ page, params }: { page: string; params: URLSearchParams }) {
  const [error] = useErrorBoundary((thrown) => console.error(thrown));
  if (error) {
    return (
      <Failure error={error}>
        <button type="button" onClick={() => location.reload()}>
          Reload the console
        </button>
      </Failure>
    );
  }
  switch (page) {
    case "overview":
      return <OverviewPage />;
    case "flow":
      return <FlowPage name={params.get("name") ?? ""} tab={params.get("tab")} />;
    case "quarantine":
      return <QuarantinePage params={params} />;
    case "sql":
      return <SqlPage table={params.get("table")} />;
    case "plugins":
      return <PluginsPage name={params.get("name")} />;
    default:
      return (
        <Empty icon={Compass} title="There is no such page">
          <a href={to.overview()}>Go to the overview</a>
        </Empty>
      );
  }
}
