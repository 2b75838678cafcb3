"""Transformation rules: names, columns, types, masks, keys, before images and flagged deletes."""

import hashlib
import json
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from harness import dataflows, judge
from harness.dataflows import csv_rows, select, transform

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
one_form_each = pytest.mark.parametrize(
    ("database", "form"), [("postgres", "csv"), ("sqlserver", "delta")], indirect=["database"]
)


def start(database, *rules, **properties):
    """Runs a dataflow of every table, into `public` unless a rule says otherwise."""
    schema = database.SCHEMA
    into_public = transform("rename", "schema", schema, value="public")
    dataflows.start(database, select("%", "%"), *rules, into_public, **properties)
    return database.run()


def execute(database, *statements):
    for statement in statements:
        database.execute(statement)
    return database.run()


def on_column(action, column, table="%", **fields):
    return transform(action, "column", "%", table, column, **fields)


def retype(column, kind, table="%", **fields):
    return on_column("change-data-type", column, table, data_type={"type": kind} | fields)


def add(name, expression, kind="string", table="%"):
    return on_column("add-column", None, table, value=name, expression=expression, data_type={"type": kind})


def key(*columns, table="%"):
    definition = {"name": "pk", "origin": "primary-key", "columns": list(columns)}
    return transform("define-primary-key", "table", "%", table, primary_key_def=definition)


def images(choice=None, table="%", **fields):
    definition = {"column-filter": choice} | {f"column-{name}": it for name, it in fields.items()}
    return on_column("add-before-image-columns", None, table, before_image_def=definition)


FLAG = add("op", "operation_indicator('D', 'U', 'I')")


def columns(database, table="items"):
    return judge.columns(database.project.table(table))


def plan(database, *rules):
    """Each target with its columns' names, and the warnings."""
    dataflows.write(database, select("%", "%"), *rules)
    shown = json.loads(database.project.weir("plan", "--format", "json").stdout)
    tables = (table for change in shown["changes"] for table in change["tables"])
    return {it["target"]: [column["name"] for column in it["columns"]] for it in tables}, shown["warnings"]


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest().upper()


def lake_text(project):
    """Every value and log entry of the lake's tables, in all versions."""
    parts = []
    for path in filter(lambda path: path.is_file(), project.lake.rglob("*")):
        if path.suffix == ".parquet":
            parts.append(repr(judge.connection().execute("FROM read_parquet(?)", [str(path)]).fetchall()))
        else:
            parts.append(path.read_text(errors="replace"))
    return "".join(parts)


@on_postgres
def test_each_naming_action_on_a_schema_a_table_and_a_column(database):
    cases = [
        ("rename", {"value": "New"}, "New"),
        ("convert-lowercase", {}, "pre_{}_post"),
        ("convert-uppercase", {}, "PRE_{}_POST"),
        ("add-prefix", {"value": "x_"}, "x_Pre_{}_Post"),
        ("add-suffix", {"value": "_x"}, "Pre_{}_Post_x"),
        ("remove-prefix", {"value": "Pre_"}, "{}_Post"),
        ("remove-suffix", {"value": "_Post"}, "Pre_{}"),
        ("replace-prefix", {"old_value": "Pre", "value": "x"}, "x_{}_Post"),
        ("replace-suffix", {"old_value": "Post", "value": "x"}, "Pre_{}_x"),
        ("remove-prefix", {"value": "pre_"}, "Pre_{}_Post"),
    ]
    rules, expected = [], {}
    for number, (action, fields, result) in enumerate(cases):
        name, result = f"Pre_{number}_Post", result.format(number)
        database.execute(f'CREATE SCHEMA "{name}"')
        database.create_table(f'id int PRIMARY KEY, "{name}" int', f'"{name}"."{name}"')
        rules += [
            transform(action, level, name, name, name, **fields) for level in ["schema", "table", "column"]
        ]
        expected[f"{result}.{result}"] = ["id", result]
    tables, _ = plan(database, *rules)
    assert {name.replace('"', ""): it for name, it in tables.items()} == expected


@on_postgres
def test_an_object_takes_the_action_of_the_lowest_id_and_locators_name_the_source(pair):
    tables, warnings = plan(
        pair,
        transform("add-prefix", "table", "%", "%", value="all_") | {"rule-id": "10"},
        transform("rename", "table", "public", "items", value="goods") | {"rule-id": "9"},
        transform("rename", "schema", "public", "other", value="hr"),
        transform("add-suffix", "table", "hr", "%", value="_no"),
        on_column("rename", "name", "items", value="label"),
        on_column("remove-column", "name"),
        on_column("remove-column", "label"),
        on_column("convert-uppercase", "%") | {"rule-id": "11"},
    )
    assert tables == {"public.goods": ["ID", "label", "AMOUNT"], "hr.all_other": ["ID", "AMOUNT"]}
    idle, outranked = warnings
    assert "rule 8 finds no column" in idle
    assert "`name` is not removed by rule 7" in outranked


@on_postgres
def test_columns_are_included_removed_added_and_named_by_metadata(pair):
    by_type = on_column(
        "rename", "%", "other", expression="$AR_M_SOURCE_COLUMN_NAME || $AR_M_SOURCE_COLUMN_DATATYPE"
    )
    by_type["object-locator"]["data-type"] = "int4"
    start(
        pair,
        on_column("include-column", "%a%", "items"),
        add("name", "upper($name)", table="items"),
        add("total", "$id * $amount", "int8", "items"),
        add("origin", "$AR_M_SOURCE_SCHEMA || '/' || $AR_M_SOURCE_TABLE_NAME"),
        by_type,
        on_column("remove-column", "n_me", "other"),
        transform("rename", "table", "%", "other", expression="'of_' || upper($AR_M_SOURCE_TABLE_NAME)"),
    )
    execute(pair, "UPDATE items SET amount = 5 WHERE id = 2", "DELETE FROM items WHERE id = 1")

    origin = f"{pair.SCHEMA}/items"
    shown = "SELECT name, amount, total, origin FROM t ORDER BY amount"
    assert pair.project.rows("items", shown) == [("TWO", 5, 10, origin), ("THREE", 30, 90, origin)]
    assert "id" not in columns(pair)
    assert list(columns(pair, "of_OTHER")) == ["idINT4", "amountINT4", "origin"]


@on_postgres
def test_each_data_type(database):
    moment = "'2026-01-31 23:59:58.5'::timestamp"
    cases = {
        "int1": ("-1.9", "TINYINT", -1),
        "int2": ("' 12 '::text", "SMALLINT", 12),
        "int4": ("true", "INTEGER", 1),
        "int8": ("9007199254740993.7", "BIGINT", 9007199254740993),
        "uint1": ("255", "SMALLINT", 255),
        "uint2": ("65535", "INTEGER", 65535),
        "uint4": ("4294967295", "BIGINT", 4294967295),
        "uint8": ("18446744073709551615", "DECIMAL(20,0)", 18446744073709551615),
        "numeric": (
            "12345678901234567890.12345678905",
            "DECIMAL(38,10)",
            Decimal("12345678901234567890.1234567891"),
        ),
        "real4": ("1.5", "FLOAT", 1.5),
        "real8": ("'1e3'::text", "DOUBLE", 1000),
        "string": ("12.50::numeric(6,2)", "VARCHAR", "12.50"),
        "wstring": ("'longer than its length'::text", "VARCHAR", "longer than its length"),
        "clob": ("'2026-01-31'::date", "VARCHAR", "2026-01-31"),
        "nclob": ("ARRAY[1, 2]", "VARCHAR", "[1,2]"),
        "bytes": ("'é'::text", "BLOB", "é".encode()),
        "blob": ("'\\x00ff'::bytea", "BLOB", b"\0\xff"),
        "boolean": ("2", "BOOLEAN", True),
        "date": (moment, "DATE", date(2026, 1, 31)),
        "time": ("'2026-01-31 23:59:58'::timestamp", "VARCHAR", "23:59:58"),
        "datetime": ("'2026-01-31T23:59:58+01:00'::text", "TIMESTAMP", datetime(2026, 1, 31, 22, 59, 58)),
    }
    values = ", ".join(f'{value} AS "{kind}"' for kind, (value, _, _) in cases.items())
    database.execute(f"CREATE TABLE items AS SELECT {values}; INSERT INTO items DEFAULT VALUES")
    start(database, *(retype(kind, kind, length=3) for kind in cases), ProcessType="full-load")

    assert database.quarantined() == []
    assert columns(database) == {kind: stored for kind, (_, stored, _) in cases.items()}
    assert database.project.rows("items") == [tuple(it for _, _, it in cases.values()), (None,) * len(cases)]


def test_a_time_of_day_is_text_to_the_rules(database):
    database.create_table("id int PRIMARY KEY, opens time")
    database.execute("INSERT INTO items VALUES (1, '09:00:00'), (2, '12:30:00')")
    filters = [
        {"column-name": "opens", "filter-conditions": [{"filter-operator": "gte", "value": "12:00:00"}]}
    ]
    start(
        database,
        select("%", "%", filters=filters),
        retype("opens", "time"),
        add("hm", "substr($opens, 1, 5)"),
    )
    assert database.project.rows("items", "SELECT id, opens[:8], hm FROM t") == [(2, "12:30:00", "12:30")]


@on_postgres
def test_a_value_that_does_not_fit_its_new_type_is_quarantined(items):
    start(items, retype("amount", "uint1"), retype("id", "string"))
    execute(
        items,
        "INSERT INTO items VALUES (4, 'four', 256), (5, 'five', -1)",
        "DELETE FROM items WHERE id = 1",
        "UPDATE items SET amount = 255 WHERE id = 2",
    )
    shown = "SELECT id, amount FROM t ORDER BY id"
    assert items.project.rows("items", shown) == [("2", 255), ("3", 30)]
    assert ["256" in entry["reason"] for entry in items.quarantined()] == [True, False]

    items.project.sql("REPLAY QUARANTINE items SET amount = 0")
    assert items.project.rows("items", shown)[2:] == [("4", 0), ("5", 0)]


@one_form_each
def test_masked_and_removed_values_are_nowhere_in_the_lake(database, form):
    def row(number):
        return f"('key-x{number}', 't 555-777{number}', 'pin 424242424242', 'private{number}', 'private', 1)"

    text = "varchar(40)"
    database.create_table(f"id {text} PRIMARY KEY, phone {text}, card {text}, mail {text}, ssn {text}, n int")
    database.log_whole_rows()
    database.execute(f"INSERT INTO items VALUES {row(1)}, {row(2)}")
    start(
        database,
        on_column("rename", "phone", value="tel"),
        on_column("data-masking-digits-mask", "phone", value="#"),
        on_column("data-masking-digits-randomize", "card"),
        on_column("data-masking-hash-mask", "id"),
        add("mail", "hash_sha256($mail)"),
        on_column("remove-column", "ssn"),
        images("all"),
        DataFormat=form,
    )
    execute(
        database,
        f"INSERT INTO items VALUES {row(3)}; INSERT INTO items (id) VALUES ('key-x4')",
        "UPDATE items SET n = 2 WHERE id = 'key-x1'",
        "DELETE FROM items WHERE id = 'key-x2'",
    )

    rows = {row["id"]: row for row in database.project.sql("SELECT * FROM items ORDER BY n")}
    assert set(rows) == {
        sha256(f"key-x{number}") for number in ([1, 3, 4] if form == "delta" else [1, 2, 3, 4])
    }
    updated, empty = rows[sha256("key-x1")], rows[sha256("key-x4")]
    assert (updated["tel"], updated["BI_tel"], updated["mail"]) == ("t ###-####",) * 2 + (sha256("private1"),)
    assert re.fullmatch(r"pin \d{12}", updated["card"])
    assert [empty.get(name) for name in ["tel", "card", "mail"]] == [None] * 3
    assert re.findall("key-x|555-777|424242424242|private", lake_text(database.project)) == []


@on_postgres
def test_a_hidden_column_that_is_renamed_in_the_source_stays_hidden(pair):
    start(
        pair,
        on_column("data-masking-hash-mask", "name", "items"),
        on_column("remove-column", "name", "other"),
    )
    for table in ["items", "other"]:
        pair.execute(
            f"ALTER TABLE {table} RENAME name TO label; INSERT INTO {table} VALUES (4, 'private', 40)"
        )
    pair.run(status=1)
    assert pair.states() == {"items": "FAILED", "other": "FAILED"}
    assert re.findall("private|three", lake_text(pair.project)) == []


@on_postgres
def test_a_bad_value_in_a_removed_column_holds_back_no_row(database):
    database.create_table("id int PRIMARY KEY, until date")
    database.execute("INSERT INTO items VALUES (1, 'infinity')")
    start(database, on_column("remove-column", "until"))
    execute(database, "INSERT INTO items VALUES (2, 'infinity')")
    assert database.project.rows("items") == [(1,), (2,)]


@on_postgres
def test_a_key_whose_masks_collide_still_tells_rows_apart(pair):
    start(
        pair,
        on_column("data-masking-digits-mask", "id", "items", value="*"),
        on_column("data-masking-digits-randomize", "id", "other"),
    )
    for table in ["items", "other"]:
        pair.execute(f"DELETE FROM {table} WHERE id = 1; UPDATE {table} SET amount = 0 WHERE id = 2")
    pair.run()
    for table in ["items", "other"]:
        pair.assert_mirrored(f"SELECT name, amount FROM {table}", table, "name, amount")


def test_a_rule_gives_a_table_its_key(database):
    database.create_table("code varchar(9) NOT NULL, part int, amount int")
    database.log_whole_rows()
    database.execute("INSERT INTO items VALUES ('a', 1, 10), ('a', 2, 20), ('b', 1, 30)")
    start(database, key("code", "part"), on_column("rename", "code", value="sku"))
    execute(
        database,
        "UPDATE items SET amount = 0 WHERE part = 2",
        "UPDATE items SET code = 'c' WHERE code = 'b'",
        "DELETE FROM items WHERE amount = 10",
    )
    database.assert_mirrored()


def test_before_images(database):
    large = "text" if database.TYPE == "postgres" else "nvarchar(max)"
    for table in ["keys", "small", "whole"]:
        database.create_table(f"id int PRIMARY KEY, amount int, note {large}", table)
        if table != "keys":
            database.log_whole_rows(table)
        database.execute(f"INSERT INTO {table} VALUES (1, 10, 'a'), (2, NULL, 'b'), (3, 30, 'c')")
    start(
        database, images("non-lob", "small", suffix="_was"), images("all", "whole", prefix="old_"), images()
    )
    for table in ["keys", "small", "whole"]:
        database.execute(
            f"UPDATE {table} SET amount = 5 WHERE id < 3; UPDATE {table} SET note = 'x' WHERE id = 1"
        )
    database.run()

    assert list(columns(database, "keys"))[3:] == ["BI_id"]
    assert list(columns(database, "small"))[3:] == ["id_was", "amount_was"]
    assert list(columns(database, "whole"))[3:] == ["old_id", "old_amount", "old_note"]
    assert [row[3:] for row in database.project.rows("keys")] == [(1,), (2,), (None,)]
    assert [row[3:] for row in database.project.rows("whole")] == [(1, 5, "a"), (2, None, "b"), (None,) * 3]


@on_postgres
def test_the_before_image_of_a_changed_key_is_the_old_key(items):
    start(items, images())
    execute(items, "UPDATE items SET id = 9 WHERE id = 1")
    assert items.project.rows("items")[-1] == (9, "one", 10, 1)


@on_postgres
def test_before_images_wait_for_whole_rows_and_have_unchanged_large_values(pair):
    pair.execute(
        """ALTER TABLE items ALTER name TYPE text, ALTER name SET STORAGE EXTERNAL;
        UPDATE items SET name = repeat(name, 3000)"""
    )
    start(pair, images("all", "items"))
    assert pair.states() == {"items": "NEW", "other": "INCREMENTAL_REPLICATION"}
    assert "REPLICA IDENTITY FULL" in pair.shown()["error"]
    pair.log_whole_rows()
    pair.run()
    execute(pair, "UPDATE items SET amount = 11 WHERE id = 1")

    (row,) = pair.project.sql("SELECT * FROM items WHERE amount = 11")
    assert (row["name"], row["BI_name"], row["BI_amount"]) == ("one" * 3000, "one" * 3000, 10)


@on_postgres
def test_a_replayed_row_keeps_its_before_image(items):
    items.log_whole_rows()
    start(items, images("all"), retype("amount", "int1"))
    execute(items, "UPDATE items SET amount = 1000 WHERE id = 1")
    items.project.sql("REPLAY QUARANTINE items SET amount = 100")
    assert items.project.rows("items")[0] == (1, "one", 100, 1, "one", 10)


def test_headers_tell_of_each_change(items):
    names = ["OPERATION", "STREAM_POSITION", "COMMIT_TIMESTAMP", "TIMESTAMP", "CHANGE_SEQ", "USER"]
    start(items, *(add(name, f"$AR_H_{name}") for name in names), DataFormat="csv")
    execute(items, "INSERT INTO items VALUES (4, 'four', 40)", "UPDATE items SET amount = 0 WHERE id < 3")
    items.execute("DELETE FROM items WHERE id = 1")
    items.sync_with_kills_at("state-written")

    rows = csv_rows(items.project, "items")
    assert [row["OPERATION"] for row in rows] == ["INSERT"] * 4 + ["UPDATE"] * 2 + ["DELETE"]
    for name in ["STREAM_POSITION", "CHANGE_SEQ"]:
        assert [row[name] for row in rows] == sorted({row[name] for row in rows}), name
    for row in rows:
        assert re.fullmatch(r"\d{35}", row["CHANGE_SEQ"])
        assert (row["USER"], row["TIMESTAMP"]) == ("", row["COMMIT_TIMESTAMP"])
        assert abs(datetime.now(UTC) - datetime.fromisoformat(row["TIMESTAMP"] + "Z")) < timedelta(minutes=10)


def test_the_operation_indicator_keeps_deleted_rows(items):
    start(items, FLAG, add("twice", "$amount * 2", "int4"), add("last", "$AR_H_OPERATION"))
    execute(
        items,
        "DELETE FROM items WHERE id = 1",
        "UPDATE items SET amount = 21 WHERE id = 2",
        "UPDATE items SET id = 4 WHERE id = 3",
        "INSERT INTO items VALUES (5, 'five', 5)",
        "UPDATE items SET amount = 50 WHERE id = 5",
        "DELETE FROM items WHERE id = 5",
    )
    rows = items.project.rows("items")
    assert rows[:3] + rows[4:] == [
        (1, "one", 10, "D", 20, "DELETE"),
        (2, "two", 21, "U", 42, "UPDATE"),
        (3, "three", 30, "D", 60, "DELETE"),
        (5, "five", 50, "D", 100, "DELETE"),
    ]
    assert rows[3][:4] in [(4, "three", 30, "I"), (4, "three", 30, "U")]

    execute(
        items,
        "INSERT INTO items VALUES (1, 'again', 1)",
        "DELETE FROM items WHERE id = 2",
        "INSERT INTO items VALUES (2, 'again', 2)",
    )
    assert items.project.rows("items")[:2] == [
        (1, "again", 1, "I", 2, "INSERT"),
        (2, "again", 2, "I", 4, "INSERT"),
    ]


@on_postgres
def test_a_truncate_or_a_reload_flags_the_rows_that_are_gone(items):
    def flags():
        return items.project.rows("items", "SELECT id, name, op FROM t ORDER BY id")

    start(items, FLAG)
    execute(
        items, "INSERT INTO items VALUES (4, 'four'); TRUNCATE items; INSERT INTO items VALUES (2, 'again')"
    )
    assert flags() == [(1, "one", "D"), (2, "again", "I"), (3, "three", "D"), (4, "four", "D")]
    items.restart()
    execute(items, "UPDATE items SET id = 5")
    assert flags() == [
        (1, "one", "D"),
        (2, "again", "D"),
        (3, "three", "D"),
        (4, "four", "D"),
        (5, "again", "I"),
    ]


@on_postgres
def test_a_row_that_leaves_a_filter_is_removed_and_not_flagged(items):
    condition = {"filter-operator": "gte", "value": "20"}
    filters = [{"filter-type": "source", "column-name": "amount", "filter-conditions": [condition]}]
    start(items, select("%", "%", filters=filters), FLAG)
    execute(items, "UPDATE items SET amount = 0 WHERE id < 3")
    assert items.project.rows("items") == [(3, "three", 30, "I")]


@on_postgres
def test_rules_that_do_not_fit_their_table_are_refused(database):
    database.create_table("id int, name text")
    database.log_whole_rows()
    cases = [
        (FLAG, "define-primary-key"),
        (key("nmae"), "`nmae`"),
        (add("more", "$nmae || 'x'"), "`nmae`"),
        (on_column("include-column", "NAME"), "no column"),
        (on_column("remove-prefix", "name", value="name"), "without a name"),
        (transform("rename", "schema", "%", value="_quarantine"), "_quarantine"),
    ]
    for rule, expected in cases:
        dataflows.write(database, select("%", "%"), rule)
        assert expected in database.project.weir("apply", status=1).stderr


@one_form_each
def test_the_rules_apply_to_a_column_that_is_added_later(items, form):
    start(
        items,
        on_column("remove-column", "%ssn"),
        on_column("data-masking-hash-mask", "%mail"),
        on_column("convert-uppercase", "%"),
        images(),
        DataFormat=form,
    )
    items.execute("ALTER TABLE items ADD ssn varchar(20); ALTER TABLE items ADD mail varchar(20)")
    execute(items, "INSERT INTO items VALUES (4, 'four', 40, 'private', 'private')")
    execute(items, "INSERT INTO items VALUES (5, 'five', 50, 'private', 'private')")

    read = items.project.sql('SELECT DISTINCT "ID", "MAIL" FROM items ORDER BY 1')
    assert [row.get("MAIL") for row in read][-1] == sha256("private")
    assert {row["ID"] for row in read} == {1, 2, 3, 4, 5}
    assert "private" not in lake_text(items.project)


@one_form_each
def test_names_with_odd_characters(database, form):
    def quoted(name):
        return '"' + name.replace('"', '""') + '"'

    names = ["Order Lines", "it's $a-b", 'a.b "c"', "../up/é"]
    listed = ", ".join(f"{quoted(name)} int" for name in names)
    for name in names:
        database.create_table(f'"the id" int PRIMARY KEY, {listed}', quoted(name))
        database.execute(f"INSERT INTO {quoted(name)} VALUES (1, 1, 2, 3, 4), (2, 0, 0, 0, 0)")
    filters = [
        {"column-name": name, "filter-conditions": [{"filter-operator": "gte", "value": 1}]} for name in names
    ]
    start(
        database,
        select("%", "%", filters=filters),
        transform("rename", "schema", "%", value="my $sales-1.0"),
        on_column("add-suffix", "it's $a-b", value=" (x)"),
        add("the, sum", " + ".join(f"${quoted(name)}" for name in names), "int4"),
        DataFormat=form,
    )
    execute(database, *(f"INSERT INTO {quoted(name)} VALUES (3, 5, 5, 5, 5)" for name in names))

    queries = (
        f'SELECT "it\'s $a-b (x)" AS a, "the, sum" AS b FROM "my $sales-1.0".{quoted(name)}' for name in names
    )
    read = database.project.sql(" UNION ALL ".join(queries) + " ORDER BY 1")
    assert read == [{"a": 2, "b": 10}] * 4 + [{"a": 5, "b": 20}] * 4
    (folder,) = (path for path in database.project.lake.iterdir() if not path.name.startswith("_"))
    assert len(list(folder.iterdir())) == len(names)


@on_postgres
def test_a_rule_that_hides_nothing_is_reported(items):
    rules = on_column("data-masking-hash-mask", "NAME"), on_column("remove-column", "amount")
    dataflows.write(items, select("%", "%"), *rules)
    assert re.findall(r"rule (\d) finds no column", items.project.weir("plan").stderr) == ["2"]
