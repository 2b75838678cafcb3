"""The real `psql` against a running project."""

import pytest


def fields(done, count):
    """The first fields of each line of a listing, after its title and header."""
    assert done.stderr == ""
    return [tuple(line.split("|")[:count]) for line in done.stdout.splitlines()[2:]]


def test_tables_and_databases_are_listed(shop, psql):
    public = [("public", "numbers", "table"), ("public", "orders", "table")]
    for command in (r"\dt", r"\d", r"\dt+", r"\dt public.*"):
        listed = fields(psql(shop, "-c", command), 3)
        assert [row for row in listed if row[0] == "public"] == public, command
        assert not {row[0] for row in listed} & {"pg_catalog", "information_schema"}, command
    assert fields(psql(shop, "-c", r"\dt crm.*"), 3) == [("crm", "people", "table")]
    assert fields(psql(shop, "-c", r"\dt public.ord*"), 2) == [("public", "orders")]
    assert ("quarantine", "orders") in fields(psql(shop, "-c", r"\dt quarantine.*"), 2)
    schemas = {name for (name,) in fields(psql(shop, "-c", r"\dn"), 1)}
    assert schemas == {"crm", "journal", "public", "quarantine"}


def test_a_table_is_described(shop, psql):
    columns = [("id", "bigint"), ("Customer", "text"), ("amount", "numeric(12,2)"), ("tags", "text[]")]
    for command in (r"\d orders", r"\d public.orders"):
        done = psql(shop, "-c", command)
        assert done.stdout.startswith('Table "public.orders"\n') and fields(done, 2) == columns
    assert fields(psql(shop, "-c", r"\d+ orders"), 2)[:4] == columns
    assert fields(psql(shop, "-c", r"\d crm.people"), 2) == [("id", "integer"), ("name", "text")]
    held = dict(fields(psql(shop, "-c", r"\d quarantine.orders"), 2))
    assert (held["quarantined_at"], held["raw"]) == ("timestamp with time zone", "bytea")
    assert "_key" not in held and "_replay" not in held
    assert "Did not find" in psql(shop, "-c", r"\d absent", status=1).stderr


@pytest.mark.parametrize("command", [r"\l", r"\dv", r"\di", r"\du", r"\conninfo"])
def test_other_listings_are_no_error(shop, psql, command):
    assert "ERROR" not in psql(shop, "-c", command).stderr


def test_values_look_as_they_do_from_postgres(shop, psql):
    assert psql(shop, "-c", "SELECT * FROM orders ORDER BY id").stdout == (
        'id|Customer|amount|tags\n1|Ada|19.90|{new,"a b"}\n2|Zoë|5.00|\n'
    )
    values = {
        "true": "t",
        "-0.050": "-0.050",
        "CAST(2 AS DOUBLE)": "2",
        "CAST('NaN' AS DOUBLE)": "NaN",
        "CAST('-inf' AS REAL)": "-Infinity",
        "decode('00ff', 'hex')": r"\x00ff",
        "DATE '0001-02-03'": "0001-02-03",
        "TIMESTAMP '2024-02-29 01:02:03'": "2024-02-29 01:02:03",
        "CAST('2024-02-29T01:02:03.5+01:00' AS TIMESTAMPTZ)": "2024-02-29 00:02:03.5+00",
        "['', 'NULL', NULL, 'a\"b']": r'{"","NULL",NULL,"a\"b"}',
        "named_struct('a', [1, 2])": '{"a":[1,2]}',
    }
    columns = ", ".join(f"{value} AS c{number}" for number, value in enumerate(values))
    assert psql(shop, "-tc", f"SELECT {columns}").stdout.rstrip("\n").split("|") == list(values.values())


def test_statements_in_one_message_run_up_to_the_first_that_fails(shop, psql):
    several = "SELECT 1 AS a;; SELECT ';' AS b; -- a comment; of sorts\nSHOW SOURCES"
    assert psql(shop, "-c", several).stdout.splitlines()[-3:] == [
        f"{name}|files|{name}" for name in ("customers", "numbers", "orders")
    ]
    failing = "CREATE VALIDATION earlier CHECK (true); DROP FLOW absent; CREATE VALIDATION later CHECK (true)"
    assert "unknown flow `absent`" in psql(shop, "-c", failing, status=1).stderr
    assert "unknown validation" in psql(shop, "-c", "DESCRIBE VALIDATION later", status=1).stderr
    psql(shop, "-c", "DROP VALIDATION earlier")
    assert psql(shop, "-c", "-- nothing", "-c", ";").stdout == ""


def test_a_script_goes_on_after_an_error_with_its_place_and_fix(shop, psql):
    done = psql(
        shop, "-t", script="SELECT 'é' AS e,\n  amuont FROM orders;\nSELECT count(*)\n  FROM orders;\n"
    )
    assert done.stdout == "2\n"
    error, line, caret, *rest = done.stderr.splitlines()
    assert "ERROR:" in error and "unknown column `amuont`" in done.stderr
    assert line.startswith("LINE 2:") and caret.index("^") == line.index("amuont")
    assert any(it.startswith("HINT:") and "`amount`" in it for it in rest)


def test_what_a_statement_did_and_its_warnings_are_notices(own, psql):
    script = """
        CREATE FLOW copy SOURCE = 'customers' WITH 'flow.softDelete' = 'true';
        ALTER STREAM CAPTURE `copy` SET STATE = PAUSE;
        SHOW FLOWS;
        \\dt public.*
        DROP FLOW copy WITH TABLES;
    """
    with own.running():
        done = psql(own, "-v", "ON_ERROR_STOP=1", script=script)
    said = done.stderr.splitlines()
    assert any("WARNING:" in line and "flow.softDelete" in line for line in said), said
    for words in ("created flow copy", "dropped flow copy"):
        assert any("NOTICE:" in line and words in line for line in said), said
    assert "\ncopy|PAUSED|" in done.stdout and "\norders|RUNNING|" in done.stdout
