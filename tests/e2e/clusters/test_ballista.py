"""Flows on a scheduler and two executors, with the lake on S3, give the tables that a local run gives."""

import csv
import gzip
import hmac
import io
import json
import signal
from contextlib import closing

import pyarrow
import pyarrow.parquet
import pytest
from psycopg.rows import dict_row

from e2e.clusters.twins import (
    BIG,
    EVENT_COLUMNS,
    JOURNAL,
    PLACED,
    SECRETS,
    Changes,
    assert_places,
    clusters,
    places,
    repeating,
)
from e2e.databases.conftest import OnPostgres, OnSqlServer
from e2e.operating.common import APPEND, POSITIVE, alter, eventually, refusal, replay, serving
from harness import journals, judge, postgres, sqlserver
from harness.cluster import ANY_PORT, Ballista, definition, executors_of
from harness.delta_log import actions, live_files, second_opinion
from harness.flows import SYNC_PER_FILE, delete, flow, insert, plugin, send, source, update
from harness.inbox import json_lines
from harness.kafka import REAL_SERVERS, Message, MockCluster, RealCluster, tombstone
from harness.kafka_registry import Registry, basic, record
from harness.project import Project, wait_until

NO_PARQUET = {"WEIR_FAULT": "data-file:1:kill"}
STAMPED = "CREATE TRANSFORMATION stamped AS SELECT *, _position AS place FROM input;\n"
HASHED = (
    "CREATE TRANSFORMATION hashed TYPE = 'DATA_MASKING'"
    " WITH 'columns' = 'name', 'secret' = '${MASK_SECRET}';\n"
)


def person(number):
    country = ["FR", "a/b=c", None][number % 3]
    return {
        "id": number,
        "email": f"zoë{number}@shop.example",
        "country": country,
        "v": number % 50,
        "note": "",
    }


def sheet(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def test_files_of_every_format_are_split_among_the_executors(twins, cluster):
    people = [person(number) for number in range(300)]
    lines = json_lines(*people[:150]) + '{broken\n\n{"id": "x"}\r\n' + json_lines(*people[150:]).rstrip()
    # Within the quotes are lines that would pass for records, and one field is longer than two splits.
    notes = [f'said "{it}"\n' + "7,a@b,FR,1,x\n" * (700 if it == 101 else it % 4) for it in range(300)]
    noted = [row | {"note": note} for row, note in zip(people, notes, strict=True)]
    noted.insert(200, person(0) | {"id": "x", "note": "two\nlines"})
    parquet = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(people), parquet, row_group_size=40)
    twins.bucket.put("lines_in/1.jsonl", lines)
    twins.bucket.put("sheets_in/1.csv", "\ufeff" + sheet(noted))
    twins.bucket.put("packed_in/1.csv.gz", gzip.compress(sheet(people[:200]).encode()))
    twins.bucket.put("packed_in/2.csv", sheet([row | {"later": 1.5} for row in people[200:]]))
    twins.bucket.put("groups_in/1.parquet", parquet.getvalue())

    declared = "id BIGINT, email TEXT, country TEXT, v BIGINT, note TEXT"
    flows = {
        "lines": ("jsonl", declared, "PARTITION_KEY_FIELDS = ('country')"),
        "sheets": ("csv", declared, "SORTING_KEY_FIELDS = ('v')"),
        "packed": ("csv", "", ""),
        "groups": ("parquet", "", ""),
    }
    stages = f"{BIG} TRANSFORMATIONS = ('placed', 'mask_email') VALIDATIONS = ('positive')"
    definitions = PLACED + plugin("TRANSFORMATION", "mask_email") + POSITIVE
    for name, (kind, columns, clauses) in flows.items():
        definitions += twins.source(f"{name}_in", kind, columns)
        definitions += flow(f"{stages} {clauses}", name=name, reads=f"{name}_in")
    twins.define(definitions, "mask_email")
    twins.run_once()

    kept = [row["id"] for row in people if row["v"] > 0]
    for name, undecoded in {"lines": 2, "sheets": 1, "packed": 0, "groups": 0}.items():
        assert [row[:2] for row in twins.same(name)] == [(it, "z***@shop.example") for it in kept]
        assert twins.same_entries(name, "stage") == [("decode",)] * undecoded + [("validation",)] * 6
        assert cluster.kinds(name) >= {"read", "apply"}
    assert twins.same("sheets", "id, note") == [(it, notes[it]) for it in kept]
    assert twins.same("lines", "id, place")[-1] == (299, "1.jsonl:303")
    partitions = {add["partitionValues"]["country"] for add in live_files(twins.spread.table("lines"))}
    assert partitions == {"FR", "a/b=c", None}
    twins.assert_same_counts()

    for name in ("lines", "sheets", "groups"):
        assert len(cluster.tasks(name, "read")) >= 3, name
    assert len(cluster.workers()) == 2
    heavy = ["read", "transformation placed", "transformation mask_email", "validation positive"]
    assert_places(twins.spread, "lines", [*heavy, "write Parquet", "compaction"], ["quarantine", "commit"])
    assert set(places(twins.local, "lines").values()) == {"process"}


def test_changes_to_a_mutable_table_are_journalled_replayed_and_rebuilt(twins, cluster):
    checked = f"{BIG} TRANSFORMATIONS = ('placed') VALIDATIONS = ('positive')"
    twins.define(
        twins.source("inbox", "debezium-json", EVENT_COLUMNS)
        + PLACED
        + POSITIVE
        + "CREATE TRANSFORMATION doubled AS SELECT id, v * 2 AS v, part FROM input WHERE id % 10 <> 0;"
        + flow(f"{checked} {JOURNAL} PARTITION_KEY_FIELDS = ('part')")
        + flow(f"{checked} {APPEND}", name="history")
    )
    changes = Changes()

    def check():
        assert [row[:3] for row in twins.same("items")] == changes.rows()
        assert len(twins.same("history")) + len(twins.same_entries("history")) == changes.count
        assert set(twins.same_entries("items", "state")) == {("held",), ("superseded",)}

    twins.send("inbox", *changes.some(150))
    twins.run_once()
    check()
    twins.send("inbox", *changes.some(60), changes.truncate(), *changes.some(60))
    twins.send("inbox", *changes.some(40))
    twins.run_once()
    check()
    assert [it["_sequence"] for it in twins.same_journal("items")] == list(range(1, changes.count + 1))
    assert second_opinion(twins.spread.table("items"), "SELECT id, v, part FROM t ORDER BY id") == (
        changes.rows()
    )
    twins.assert_same_counts()
    assert cluster.kinds("items") >= {"read", "apply"}
    assert_places(twins.spread, "items", ["write Parquet"], ["key index", "commit"])

    expected, found = (replay(it, "SET v = -v WHERE (record ->> 'id')::BIGINT % 2 = 0") for it in twins.both)
    assert found == expected and found[0] > 0
    repaired = twins.same("items", "id, v, part")

    cluster.forget()
    for project in twins.both:
        alter(project, "TRANSFORMATIONS = ('doubled') WITH 'backfill' = 'true'")
    twins.run_once()
    assert twins.same("items") == [(key, v * 2, part) for key, v, part in repaired if key % 10]
    assert ("held",) in twins.same_entries("items", "state")
    assert "replay" in cluster.kinds("items") and "read" not in cluster.kinds("items")


@pytest.mark.parametrize("ends_in", ["big", "default"])
def test_a_rebuild_that_is_killed_goes_on_from_its_last_sync_in_any_cluster(project, cluster, ends_in):
    project.add_plugins("echo")
    project.define(
        definition(cluster.port)
        + source("id BIGINT")
        + plugin("TRANSFORMATION", "echo")
        + flow(f"{BIG} {JOURNAL}", SYNC_PER_FILE | {"flow.batchRows": 7})
    )
    send(project, *({"id": it} for it in range(200)))
    project.run_once()
    alter(project, "TRANSFORMATIONS = ('echo') WITH 'backfill' = 'true'")
    project.run_once(-signal.SIGABRT, WEIR_FAULT="rebuilding:3:kill")
    assert "replay" in cluster.kinds("items") and len(project.sql("SHOW REBUILDS")) == 1

    if ends_in == "default":
        alter(project, "CLUSTER = 'default'")
    assert "is rebuilt" in project.run_once().stderr
    assert project.rows("items") == [(it,) for it in range(200)]


def test_the_flows_process_writes_no_parquet_even_to_compact(tmp_path, cluster):
    """The lake and the source are folders here, which the executors share."""

    def shop(name, big):
        project = Project(tmp_path / name)
        project.define(
            big
            + source("id BIGINT PRIMARY KEY, v BIGINT", "debezium-json")
            + flow(f"{BIG} {JOURNAL}", SYNC_PER_FILE)
        )
        for number in range(20):
            send(project, insert(id=2 * number, v=1), insert(id=2 * number + 1, v=1), update(id=0, v=number))
        return project

    shop("local", "CREATE CLUSTER big TYPE = 'LOCAL';").run_once(-signal.SIGABRT, **NO_PARQUET)

    project = shop("spread", definition(cluster.port))
    project.run_once(**NO_PARQUET)
    assert project.rows("items") == [(0, 19)] + [(key, 1) for key in range(1, 40)]
    assert len(live_files(project.table("items"))) < 16 < len(actions(project.table("items"), "add"))
    assert cluster.kinds("items") >= {"read", "apply", "rewrite"}

    # The key index must know where the executors have moved each row.
    send(project, *(update(id=key, v=2) for key in range(0, 40, 5)), delete(id=1))
    project.run_once(**NO_PARQUET)
    expected = [(key, 1 if key % 5 else 2) for key in range(40) if key != 1]
    assert project.rows("items") == expected == journals.replayed(project, "id, v")
    assert not [path for path in project.lake.glob("_weir/flows/*/staged/**/*") if path.is_file()]


def test_what_must_be_sequential_stays_in_the_flows_process(twins, cluster):
    twins.define(
        twins.source("inbox", "debezium-json", EVENT_COLUMNS)
        + PLACED
        + POSITIVE
        + plugin("TRANSFORMATION", "running_total", key="part", column="v")
        + "CREATE TRANSFORMATION paired AS SELECT i.*, o.v AS best FROM input i"
        + " LEFT JOIN largest o ON o.id = i.part;"
        + flow(
            f"{BIG} TRANSFORMATIONS = ('placed', 'running_total') VALIDATIONS = ('positive')", name="totals"
        )
        + flow(f"{BIG} TRANSFORMATIONS = ('placed', 'paired')", name="joined")
        + flow(BIG, {"flow.deduplicationPolicy": "drop"}, "firsts")
        + flow(f"{BIG} PRECOMBINE_KEY_FIELD = 'v'", name="largest")
        + flow(BIG, {"flow.softDeletes": "true"}, "kept")
        + flow(f"{BIG} TABLE_TYPE = 'CSV'", name="plain"),
        "running_total",
    )
    changes = Changes()
    for _ in range(2):
        twins.send("inbox", *changes.some(100))
        twins.run_once()

    assert [row[:3] for row in twins.same("totals")] == changes.rows()
    assert twins.same_entries("totals")
    for table in ("joined", "firsts", "largest", "kept"):
        assert len(twins.same(table)) > 40
    assert any(best for (best,) in twins.same("joined", "best"))
    assert set(twins.same("kept", "_deleted")) == {(False,), (True,)}
    expected, found = (
        [line for file in sorted(it.table("plain").glob("*.csv")) for line in file.read_text().splitlines()]
        for it in twins.both
    )
    assert [it for it in found if not it.startswith("Op,")] == [
        it for it in expected if not it.startswith("Op,")
    ]
    assert len(found) > changes.count
    twins.assert_same_counts()

    after = {
        "totals": ["transformation running_total", "validation positive", "write Parquet"],
        "joined": ["transformation paired", "write Parquet"],
        "firsts": ["deduplication", "write Parquet"],
        "largest": ["write Parquet"],
        "kept": ["write Parquet"],
        "plain": ["commit"],
    }
    for name, steps in after.items():
        before = ["read"] + ["transformation placed"] * (name in ("totals", "joined"))
        assert_places(twins.spread, name, before, steps)
        assert "read" in cluster.kinds(name)


@pytest.fixture(params=["postgres", "sqlserver"])
def database(request, twins):
    start, kind = {
        "postgres": (postgres.Postgres, OnPostgres),
        "sqlserver": (sqlserver.chosen_server, OnSqlServer),
    }[request.param]
    twins.secrets += [postgres.PASSWORD, sqlserver.PASSWORD]
    with start() as server, closing(kind(server, twins.local)) as made:
        yield made


def test_executors_copy_a_database_and_run_the_stages_of_its_log(twins, cluster, database):
    database.add_items()
    database.grow(600)
    database.execute("UPDATE items SET amount = -1 WHERE id IN (100, 300, 500)")
    options = {"source.table": f"{database.SCHEMA}.items", "flow.batchRows": 16}
    twins.define(
        f"CREATE SOURCE shop TYPE = '{database.TYPE}' WITH 'url' = {judge.literal(database.url())};"
        + HASHED
        + STAMPED
        + "CREATE VALIDATION positive CHECK (amount > 0);"
        + flow(
            f"{BIG} TRANSFORMATIONS = ('stamped', 'hashed') VALIDATIONS = ('positive')", options, reads="shop"
        )
        + flow(BIG, options | {"source.changes": "false"}, "copied", "shop")
    )
    # Each copy has a position and a time of its own, but for the number that ends the position.
    row = "id, name, amount, regexp_extract(place, '[0-9A-Fa-f]+$')"
    entry = "key, stage, rule, reason, record, state"

    database.wait_for_capture()
    twins.run_once()
    assert twins.same("copied") == database.query("SELECT * FROM items ORDER BY id")
    assert len(twins.same("items", row)) == 597 and len(twins.same("quarantine.items", entry)) == 3
    for name in ("items", "copied"):
        reads = cluster.tasks(name, "read")
        assert len(reads) >= 3 and sum(task.rows for task in reads) == 600
        assert "apply" in cluster.kinds(name)
    assert len(cluster.workers()) == 2
    assert_places(twins.spread, "items", ["read the snapshot", "transformation hashed"], ["read the log"])

    cluster.forget()
    database.execute("UPDATE items SET amount = 7 WHERE id BETWEEN 90 AND 130")
    database.execute("DELETE FROM items WHERE id BETWEEN 290 AND 310")
    database.execute("INSERT INTO items VALUES (601, 'new', 1), (602, 'bad', -1)")
    database.wait_for_capture()
    twins.run_once()
    key = SECRETS["MASK_SECRET"].encode()
    assert [it[:3] for it in twins.same("items", row)] == [
        (number, hmac.digest(key, name.encode(), "sha256").hex(), amount)
        for number, name, amount in database.query("SELECT * FROM items WHERE amount > 0 ORDER BY id")
    ]
    assert len(set(twins.same("items", "if(amount = 7, place, NULL)"))) == 42
    states = [it[-1] for it in twins.same("quarantine.items", entry)]
    assert states == ["superseded", "superseded", "held", "held"]
    twins.spread.copy_lake()
    expected, found = (journals.history(it, "_sequence, _op, id, name, amount") for it in twins.both)
    assert found == expected and len(found) == 600 + 41 + 21 + 2
    assert "stages" in cluster.kinds("items") and "read" not in cluster.kinds("items")


def test_executors_read_ranges_of_kafka_topics(twins, cluster):
    with RealCluster(REAL_SERVERS) if REAL_SERVERS else MockCluster() as kafka, Registry() as registry:
        topics = {name: kafka.topic(2) for name in ("plain", "events", "typed")}
        registry.authorization = basic(SECRETS["REGISTRY_LOGIN"])
        twins.secrets.append(registry.authorization.removeprefix("Basic "))
        subject = f"{topics['typed'].name}-value"
        first = registry.register(subject, record(id="long", v="long"))
        servers = f"TYPE = 'kafka' WITH 'bootstrap.servers' = '{kafka.servers}'"

        def reading(name, reads, kind, clauses=""):
            options = {"kafka.topic.name": topics[name].name, "kafka.format": kind}
            options |= {"flow.batchRows": 2, "source.pollIntervalMs": 20}
            stages = "TRANSFORMATIONS = ('placed', 'enveloped') VALIDATIONS = ('positive')"
            return flow(f"{BIG} {stages} {clauses}", options, name, reads)

        twins.define(
            f"CREATE SOURCE bus {servers};"
            + f"CREATE SOURCE declared ({EVENT_COLUMNS}) {servers};"
            + f"CREATE SOURCE registered {servers}, 'schema.registry.url' = '{registry.url}',"
            + " 'schema.registry.basic.auth.user.info' = '${REGISTRY_LOGIN}';"
            + PLACED
            + POSITIVE
            + "CREATE TRANSFORMATION enveloped AS SELECT *, _kafka_key AS k, _kafka_headers AS h FROM input;"
            + reading("plain", "bus", "json")
            + reading("events", "declared", "debezium-json")
            + reading("typed", "registered", "avro", "RECORD_KEY_FIELDS = ('id')")
        )
        changes = Changes()

        def send_all(keys, schema, **more):
            topics["plain"].send(
                *(Message({"id": it, "v": it} | more, f"k{it}", it % 2, [("trace", b"t")]) for it in keys),
                b"{broken",
            )
            events = ((it, (it["after"] or it["before"])["id"]) for it in changes.some(len(keys)))
            topics["events"].send(*(Message(it, {"id": key}, key % 2) for it, key in events))
            topics["typed"].send(*(Message(schema(id=it, v=it, **more), str(it), it % 2) for it in keys))

        send_all(range(100), first)
        twins.run_once()
        second = registry.register(subject, record(id="long", v="long", colour=("string", "none")))
        send_all(range(100, 130), second, colour="red")
        topics["typed"].send(tombstone("2"), Message(first(id=4, v=44), "4"))
        # Executors may have logins of their own.
        registry.authorization = None
        twins.run_once(REGISTRY_LOGIN="another:login")

    assert [row[:2] for row in twins.same("plain")] == [(it, it) for it in range(1, 130)]
    assert twins.same("plain", "colour").count(("red",)) == 30
    assert twins.same_entries("plain", "stage") == [("decode",), ("decode",), ("validation",)]
    assert [row[:3] for row in twins.same("events")] == changes.rows()
    assert set(twins.same_entries("events", "state")) == {("held",), ("superseded",)}
    assert [row[:2] for row in twins.same("typed")] == [
        (it, 44 if it == 4 else it) for it in range(1, 130) if it != 2
    ]
    assert twins.same_entries("typed") == [("validation", "held")]
    twins.assert_same_counts()
    for name in topics:
        assert len(cluster.tasks(name, "read")) >= 3 and "apply" in cluster.kinds(name)
    assert len(cluster.workers()) == 2


def test_flows_move_to_the_cluster_and_back_under_load(twins, cluster):
    quick = {"flow.syncIntervalMs": 200, "source.pollIntervalMs": 100}
    twins.define(
        twins.source("inbox", "debezium-json", EVENT_COLUMNS)
        + PLACED
        + POSITIVE
        + flow(f"TRANSFORMATIONS = ('placed') VALIDATIONS = ('positive') {JOURNAL}", quick)
        + flow(f"{BIG} {APPEND}", quick, "history")
    )
    project, changes = twins.spread, Changes()
    project.weir("apply")
    assert clusters(project)["big"]["health"] == "NO_PROCESS"

    def read(name="items"):
        return next(row["read"] for row in connection.execute("SHOW FLOWS") if row["name"] == name)

    def goes_on():
        before = read()
        wait_until(lambda: read() > before, "the flow goes on")

    with serving(project) as server, project.connect(row_factory=dict_row) as connection:
        with repeating(lambda: twins.send("inbox", *changes.some(10))):
            goes_on()
            for name in ("big", "default", "big"):
                connection.execute(f"ALTER FLOW items SET CLUSTER = '{name}'")
                goes_on()
                cluster.forget()
                goes_on()
                if name == "big":
                    wait_until(lambda: "apply" in cluster.kinds("items"), "the executors work for the flow")
                else:
                    assert not cluster.tasks("items")
        eventually(lambda: (read(), read("history")), (changes.count, changes.count))

        listed = clusters(project)
        columns = "name type threads memory used_by flows executors executor_threads health error"
        assert list(listed["big"]) == columns.split()
        shown = [[listed[name][it] for it in ("type", *columns.split()[5:])] for name in ("big", "default")]
        assert shown == [["BALLISTA", 2, 2, 2, "HEALTHY", None], ["LOCAL", 0, None, None, "HEALTHY", None]]
        assert sorted(listed["big"]["used_by"].split(", ")) == ["history", "items"]
        assert server.stop() == 0 and "tries again" not in server.log

    twins.local.run_once()
    assert [row[:3] for row in twins.same("items")] == changes.rows()
    assert len(twins.same("history")) == len(twins.same_journal("items")) == changes.count
    assert twins.same_entries("items")
    twins.assert_discreet(server.log)


def test_a_variable_that_differs_on_the_executors_fails_the_flow(twins):
    twins.define(twins.source("inbox", "jsonl") + HASHED + flow(f"{BIG} TRANSFORMATIONS = ('hashed')"))
    twins.send("inbox", {"id": 1, "name": "Ada"})
    twins.secrets.append("hush-another-5b1d")
    said = twins.spread.run_once(1, MASK_SECRET=twins.secrets[-1], WEIR_LOG="debug").stderr
    assert "'secret' of `hashed`" in said.partition("flow `items` failed")[2]
    assert twins.spread.rows("items") == []
    twins.assert_discreet(said)

    twins.run_once()
    assert twins.same("items") == [(1, hmac.digest(SECRETS["MASK_SECRET"].encode(), b"Ada", "sha256").hex())]


def test_a_variable_in_the_options_of_a_source_must_not_differ_either(tmp_path, project):
    with Ballista(tmp_path / "cluster", {"NOTHING": "NA"}) as cluster:
        cluster.start_executor()
        project.define(
            definition(cluster.port)
            + "CREATE SOURCE inbox (id BIGINT, v TEXT) TYPE = 'files'"
            + " WITH 'path' = 'in/', 'format' = 'csv', 'nullValue' = '${NOTHING}';"
            + flow(BIG)
        )
        (project.folder / "in").mkdir()
        (project.folder / "in/1.csv").write_text("id,v\n1,NA\n2,-\n")
        said = project.run_once(1, NOTHING="-").stderr
        assert "'nullValue' of `inbox`" in said.partition("flow `items` failed")[2]
        project.run_once(NOTHING="NA")
    assert project.rows("items") == [(1, None), (2, "-")]


def test_the_processes_answer_over_http_and_refuse_what_is_unsafe_or_wrong(tmp_path, project, cluster):
    scheduler, *executors = cluster.nodes
    assert scheduler.status("/healthz") == 200
    assert [(it.status("/healthz"), it.status("/readyz")) for it in executors] == [(200, 200)] * 2
    assert sorted(executors_of(cluster.port), key=json.dumps) == sorted(
        ({"address": it.address, "threads": 1} for it in executors), key=json.dumps
    )

    with Ballista(tmp_path / "cluster", {}) as own:
        exposed = own.start("executor", "--scheduler", own.scheduler.address, "--listen", "0.0.0.0:0")
        hasty = own.start("scheduler", "--listen", ANY_PORT, "--executor-timeout", "6s")
        assert exposed.process.wait(60) == 1 and "--lake" in exposed.log
        assert hasty.process.wait(60) in (1, 2) and "--executor-timeout" in hasty.log
        assert own.addresses() == set()

    address = f"'scheduler' = 'df://{scheduler.address}'"
    project.sql(f"CREATE CLUSTER big TYPE = 'BALLISTA' WITH {address}, 'threads' = 3, 'memory' = '64MB'")
    assert int(clusters(project)["big"]["threads"]) == 3
    assert "scheduler" in refusal(project, "CREATE CLUSTER other TYPE = 'BALLISTA'")
    assert "scheduler" in refusal(project, f"CREATE CLUSTER other TYPE = 'LOCAL' WITH {address}")
    said = refusal(project, "CREATE CLUSTER other TYPE = 'BALLISTA' WITH 'scheduler' = 'df://u:hush@host:1'")
    assert "login" in said
