"""What Weir is to run: for each source a mutable and an append-only flow, and views over them."""

from dataclasses import dataclass, field

from harness.kafka_flow import pairs
from torture.sources import Source
from torture.workload import QUOTA

PLUGINS = ("running_total", "rate_limit", "changed_only")
REPAIR = "amount = abs(amount), bucket = -serial"
"""Gets any held row through both validations."""
VACUUMED = "WITH 'flow.retention' = '20 seconds'"

STAGES = f"""
CREATE TRANSFORMATION kept AS SELECT * FROM input WHERE amount % 11 <> 0;
CREATE TRANSFORMATION summed TYPE = 'PLUGIN'
  WITH 'plugin' = 'running_total', 'key' = 'account', 'column' = 'amount';
CREATE VALIDATION not_negative CHECK (amount >= 0);
CREATE VALIDATION in_quota TYPE = 'PLUGIN' WITH 'plugin' = 'rate_limit', 'key' = 'bucket', 'max' = '{QUOTA}';
CREATE CLUSTER narrow TYPE = 'LOCAL' WITH 'threads' = 1, 'memory' = '16MB';
"""


# A rare row gets two megabytes, so that its file is written piece by piece, as large ones are.
BALLAST = (
    "coalesce(array_to_string("
    "range(1000000000 + serial, CASE WHEN serial % 2000 = 210 THEN 3000000000 ELSE 0 END, 9001), ''), '')"
)


def stamp(logic: int) -> str:
    """A stage by which each row tells which version of its flow wrote it."""
    return (
        f"CREATE TRANSFORMATION stamp{logic} AS SELECT *, {logic} AS logic, {BALLAST} AS ballast FROM input"
    )


def transformations(logic: int) -> str:
    return f"TRANSFORMATIONS = ('kept', 'summed', 'stamp{logic}')"


@dataclass
class Flow:
    source: Source
    is_mutable: bool
    stamps: dict[int, int | None] = field(default_factory=lambda: {0: 0})
    """Each logic that was asked for. If Weir confirmed it, the first transaction that came later."""
    replayed: int = 0
    """The rows of the replays that Weir confirmed."""

    @property
    def name(self) -> str:
        return f"{self.source.NAME}_{'rows' if self.is_mutable else 'log'}"

    def options(self, batch_rows: int = 32, interval_ms: int = 50) -> dict[str, object]:
        options: dict[str, object] = {
            "flow.syncIntervalMs": interval_ms,
            "flow.batchRows": batch_rows,
            # The audit reads old versions.
            "flow.retention": "7 days",
        }
        policy = {"flow.deduplicationPolicy": "plugin:changed_only", "flow.deduplication.columns": "amount"}
        return options if self.is_mutable else options | policy

    def definition(self) -> str:
        return (
            f"CREATE FLOW {self.name} SOURCE = '{self.source.NAME}' TABLE_NAME = '{self.name}'\n"
            f"  WRITE_MODE = '{'MUTABLE' if self.is_mutable else 'IMMUTABLE'}' JOURNAL_ENABLED = 'true'\n"
            f"  {transformations(0)} VALIDATIONS = ('not_negative', 'in_quota')\n"
            f"  WITH {pairs(self.source.options | self.options())}"
        )


class Pipeline:
    def __init__(self, sources: list[Source]) -> None:
        self.sources = sources
        self.flows = [Flow(source, is_mutable) for source in sources for is_mutable in (True, False)]
        rows = (f"SELECT account, amount FROM {flow.name}" for flow in self.flows if flow.is_mutable)
        self.views = {
            "totals": "SELECT account, count(*) AS n, sum(amount) AS amount, max(amount) AS most "
            f"FROM ({' UNION ALL '.join(rows)}) AS every GROUP BY account",
            "joined": "SELECT r.id, r.amount, count(l.serial) AS changes, min(l.total) AS least "
            f"FROM {self.flows[0].name} r LEFT JOIN {self.flows[-1].name} l ON l.id = r.id "
            "GROUP BY r.id, r.amount",
        }

    def definitions(self) -> str:
        statements = [
            stamp(0),
            *(source.definition for source in self.sources),
            *(flow.definition() for flow in self.flows),
            *(f"CREATE MATERIALIZED VIEW {name} AS {query} {VACUUMED}" for name, query in self.views.items()),
        ]
        return STAGES + "".join(f"{statement};\n" for statement in statements)
