"""An expression gives what SQLite gives, in value and in type."""

import os
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from e2e.postgres import conftest as on_postgres
from harness import dataflows, judge
from harness.dataflows import select, transform
from harness.random_expressions import COLUMNS, FORMS, ROWS, Expression, Expressions, evaluate

database_on, database, items = on_postgres.database_on, on_postgres.database, on_postgres.items

SEEDS = int(os.environ.get("WEIR_TEST_SEEDS", 1))
TYPES = {type(None): "null", int: "integer", float: "real", str: "text", bytes: "blob"}

# All versions of SQLite agree on these, in every row. Semicolons part them.
FIXED = r"""
$n; $i; $r; $x; $f; $m; $k; $t; $s; $b; $yes; $d; $ts; $tz; $w
TRUE + TRUE; 0xFFFFFFFFFFFFFFFF; -9223372036854775808; 9223372036854775808; 1.e2; 1 /* and */ + 2
$t || 'it''s \ $n ?'; $t || char(0) || 'a'; $n + 5e-324; $n - 1e999; coalesce($b, x'00fF')
$i + $i; $i - 1; $i * $i; $i / -1; $i / $n; $r / $n; $i % -1; $x % 3; $s % 7; -$i; -$s; $x - $x; $s + 0
$b + 0; $i << $n; $i >> $n; 1 << $i; -1 >> $i; $s | 0; $x & -1; ~$r; $r || ''; $m || $f; hex($b || $b)
$i = $x; $i <= 9007199254740992.0; $i >= 9223372036854775807.0; $n = '1'; $s < 1; $t > 'a'; $b <> $t
$n IS $yes; $s AND $yes; $r OR $yes; NOT $s; $n IS (TRUE); $n IS TRUE + 1; $n ISNULL || 'x'; $n NOTNULL
$n IN (1, 2) + 1; $n IN (); $n NOT IN (1, NULL); $n BETWEEN $yes AND 5; 1 + 2 || 3 * 2; 1 | 2 & 4 << 1
NOT $n = 1; $t LIKE 'a%'; $t LIKE '_'; $t LIKE 'É%'; $t LIKE '5!%!_' ESCAPE '!'; $t LIKE 'A%' ESCAPE 'a'
$t GLOB 'a*'; $t GLOB '?[^b]*'; $t GLOB '[A-Z]'; $t GLOB '[]-b]'; $t GLOB '*['
CASE $n WHEN 1 THEN 'one' WHEN NULL THEN 0 WHEN 2 THEN 2.5 ELSE $b END; CASE WHEN $s THEN $t END
CASE WHEN $i > -9223372036854775808 THEN abs($i) END; iif($i > -9223372036854775808, abs($i), 0)
CAST($s AS INTEGER); CAST($x AS INT); CAST($s AS DECIMAL(10, 2)); CAST($s AS DOUBLE PRECISION)
CAST($r AS NUMERIC); CAST($i AS VARCHAR(3)); CAST($t AS BLOB); CAST($d AS DATE); CAST($n AS TEXT) = 1
+CAST($n AS TEXT) = 1; CAST($s AS INT) = $s; CAST($n AS INT) IN ('1', '2'); $s IN (CAST(1 AS INT), 12)
$s BETWEEN CAST(1 AS INT) AND '2'; lower($t); UPPER($t); ltrim($t); rtrim($t, 'cb '); trim($t, 'aé日')
replace($t, 'bc', $n); replace($t, '', NULL); replaceChars($t, 'abé', 'X日'); substr($t, $n)
substr($t, $n, 2); substr($t, 2, $n); substr($b, $n, -2); length($t); length($b); length($r); instr($t, 'b')
instr($b, x'fe'); hex($t); hex($n); char(65, 233, 128512); unicode($t); unicode(char(0)); hash_sha256($t)
hash_sha256($b); hash_sha256($i); abs($n); abs($s); abs($x); round($r); round($x); round($m, 2)
round($r, $n); typeof(random()); max($n, $r, $s); min($t, $b); max(1, 1.0); min(1, 1.0)
length(randomblob($n)); zeroblob($n); coalesce($n, $t, 0); ifnull($yes, 'none'); nullif($n, 1.0)
iif($s, $t, $r); date($w); time($w); datetime($w); julianday($ts); unixepoch($ts); datetime($r + 2400000)
date(CAST(2460000 AS BLOB)); strftime('%Y %m %d %H %M %S %f %s %J %%', $ts); strftime('%j %w %W', $d)
strftime('%q', $d); datetime($i, 'unixepoch'); strftime('%f', $r, 'unixepoch')
date(2460000 + $n, 'julianday'); datetime(1700000000 + $n, 'auto'); datetime(2460000 + $n, 'auto')
datetime($d, 'auto'); date($d, 'unixepoch'); date($d, $n || ' days'); date($d, $n || ' months')
date($d, $n || ' years'); datetime($d, '1.5 months', '-0.5 year'); datetime($tz, '+1 hour')
datetime($ts, '-90 minutes'); strftime('%f', $ts, '+1.25 seconds'); time($ts, '-01:30')
datetime($ts, 'start of day'); date($d, 'START OF MONTH', '+1 month', '-1 day'); date($d, 'start of year')
date($d, 'weekday ' || abs($n)); date($d, '+1day'); date($d, '.5 day'); date($d, '+1 week'); date($d, NULL)
"""


@pytest.fixture
def awkward(database):
    declared = ", ".join(f"{name} {kind}" for name, (kind, _) in COLUMNS.items())
    database.execute(f"SET TimeZone = 'UTC'; CREATE TABLE items (id int PRIMARY KEY, {declared})")
    for at, row in enumerate(ROWS):
        values = [it if it is None or isinstance(it, bytes) else str(it) for it in row.values()]
        database.execute(f"INSERT INTO items VALUES (%s{', %s' * len(row)})", [at, *values])
    return database


def add(name, expression, kind="string", **more):
    fields = {"value": name, "expression": expression, "data_type": {"type": kind, **more}}
    return transform("add-column", "column", "public", "items", **fields)


def load(database, *rules):
    """The rows that these rules make, by their id."""
    dataflows.start(database, select("public", "items"), *rules, ProcessType="full-load")
    database.sync()
    return {row["id"]: row for (row,) in database.project.rows("public.items", "SELECT it FROM t AS it")}


def differences(database, expressions):
    """For each expression that differs from SQLite, the first row in which it does."""
    expected, rules = [evaluate(it.text) for it in expressions], []
    for at, ((text, _), values) in enumerate(zip(expressions, expected, strict=True)):
        rules += [add(f"type{at}", f"typeof({text})"), add(f"bytes{at}", text, "bytes")]
        if any(isinstance(it, float) for it in values):
            rules.append(add(f"real{at}", f"CAST({text} AS REAL)", "real8"))
    rows, found = load(database, *rules), {}
    assert [entry["reason"] for entry in database.quarantined()] == []
    for at, (text, unsettled) in enumerate(expressions):
        for key in set(range(len(ROWS))) - unsettled:
            value, row = expected[at][key], rows[key]
            wanted = TYPES[type(value)], str(value).encode() if isinstance(value, int | str) else value
            got = row[f"type{at}"], row[f"real{at}" if isinstance(value, float) else f"bytes{at}"]
            if got != wanted:
                given = {name: it for name, it in ROWS[key].items() if f"${name}" in text}
                found.setdefault(text, f"{text} with {given} is {got}, and in SQLite {wanted}")
    return list(found.values())


def test_each_operator_and_function(awkward):
    expressions = [Expression(it) for it in re.split("; |\n", FIXED.strip())]
    assert not (found := differences(awkward, expressions)), "\n".join(found)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_expressions(awkward, seed):
    make = Expressions(seed)
    expressions = [make.fill(form, 1) for form in FORMS]
    expressions += [make.nested() for _ in range(60)] + [make.chain() for _ in range(30)]
    assert not (found := differences(awkward, expressions)), "\n".join(found)


def test_what_sqlite_cannot_judge(database):
    database.execute(
        """CREATE TABLE items (id int PRIMARY KEY, "unit price" numeric(30, 10), big numeric, at time);
        INSERT INTO items VALUES (1, 12345678901234567890.0123456789, 1e25 + 1, '01:02:03');
        INSERT INTO items (id) VALUES (2)"""
    )
    expected = {
        '$"unit price"': "12345678901234567890.0123456789",
        'round($"unit price", 2)': "12345678901234567890.01",
        "coalesce($big, 0) || ''": "10000000000000000000000001",
        "$big + 0": "1.0e+25",
        "1.0 * $id / 3": "0.333333333333333",
        "time($at, '+1 hour')": "02:02:03",
        "time($at, 'localtime') || time($at, 'utc')": "01:02:0301:02:03",
        "strftime('%F %T %e %I%p %u %V', '2021-01-03 15:04:05')": "2021-01-03 15:04:05  3 03PM 7 53",
        "$AR_M_SOURCE_SCHEMA || '.' || $AR_M_SOURCE_TABLE_NAME": "public.items",
    }
    rules = [add(f"v{at}", text) for at, text in enumerate(expected)]
    rules += [add("number", "random()"), add("blob", "hex(randomblob(16))")]
    rules += [add("now", "datetime('now')", "datetime"), add("stamp", "CURRENT_TIMESTAMP", "datetime")]
    database.project.environment["TZ"] = "Asia/Tokyo"
    start, rows = datetime.now(UTC) - timedelta(seconds=1), load(database, *rules)
    assert {text: rows[1][f"v{at}"] for at, text in enumerate(expected)} == expected
    assert all(rows[1][name] != rows[2][name] for name in ("number", "blob"))
    assert all(start <= rows[1][name].replace(tzinfo=UTC) <= datetime.now(UTC) for name in ("now", "stamp"))


MOMENT = datetime(2024, 2, 29, 23, 4, 5, 123456)
# A data type, with a numeric's precision and scale: its column's type, what fits it, and what does not.
CONVERSIONS = {
    "int1": ("TINYINT", {"127": 127, "-128.9": -128, "' 12 '": 12}, ["128", "'12abc'", "''"]),
    "int2": ("SMALLINT", {"-32768": -32768, "'1e3'": 1000, "0.99999999": 0}, ["32768"]),
    "int4": ("INTEGER", {"2147483647": 2**31 - 1, "'-2.9'": -2, "1e-300": 0}, ["2147483648", "x'31'"]),
    "int8": ("BIGINT", {"-9223372036854775808": -(2**63), "1e18": 10**18}, ["9223372036854775808", "1e999"]),
    "uint1": ("SMALLINT", {"255": 255, "-0.5": 0}, ["256", "-1"]),
    "uint2": ("INTEGER", {"65535": 65535}, ["65536"]),
    "uint4": ("BIGINT", {"4294967295": 2**32 - 1}, ["4294967296"]),
    "uint8": ("DECIMAL(20,0)", {"'18446744073709551615'": 2**64 - 1}, ["'18446744073709551616'", "-1"]),
    "numeric": ("DECIMAL(38,10)", {"2.0 / 3": Decimal("0.6666666667"), "1e27": 10**27}, ["1e28", "'NaN'"]),
    "numeric 5 2": ("DECIMAL(5,2)", {"2.675": Decimal("2.68"), "'-.005'": Decimal("-0.01")}, ["999.995"]),
    "numeric 3": ("DECIMAL(3,0)", {"99.5": 100, "-0.4": 0, "7": 7}, ["1000"]),
    "real4": ("FLOAT", {"0.5": 0.5, "16777217": 2.0**24, "' -1e3 '": -1000.0}, ["'one'", "1e39"]),
    "real8": ("DOUBLE", {"0.1 + 0.2": 0.1 + 0.2, "'2.5'": 2.5, "-1e999": -1e999}, ["'2.5x'"]),
    "boolean": ("BOOLEAN", {"0": False, "0.5": True, "'0'": False, "'true'": True}, ["'maybe'"]),
    "date": (
        "DATE",
        {"'2024-02-29'": MOMENT.date(), "'1969-12-31 23:00'": date(1969, 12, 31)},
        ["'2023-02-29'"],
    ),
    "time": ("VARCHAR", {"'01:02:03'": "01:02:03", "'2024-02-29 23:04:05.5'": "23:04:05.5"}, ["'25:00:00'"]),
    "datetime": (
        "TIMESTAMP",
        {"'2024-02-29 23:04:05.123456'": MOMENT, "'2024-03-01T01:04:05.123456+02:00'": MOMENT},
        ["'soon'", "12"],
    ),
    "string": ("VARCHAR", {"1.0": "1.0", "-12": "-12", "x'c3a9'": "é"}, ["x'ff'"]),
    **dict.fromkeys(["wstring", "clob", "nclob"], ("VARCHAR", {"'日本語'": "日本語"}, [])),
    **dict.fromkeys(
        ["bytes", "blob"], ("BLOB", {"x'00ff'": b"\0\xff", "'é'": "é".encode(), "12": b"12"}, [])
    ),
}


def test_a_value_takes_its_data_type_or_goes_to_the_quarantine(database):
    cases = [(name, text) for name, (_, fit, unfit) in CONVERSIONS.items() for text in [*fit, *unfit]]
    database.execute(f"CREATE TABLE items AS SELECT generate_series(0, {len(cases) - 1}) AS id")
    rules, column = [], {name: f"v{at}" for at, name in enumerate(CONVERSIONS)}
    for name in CONVERSIONS:
        kind, *sizes = name.split()
        branches = " ".join(f"WHEN {at} THEN {text}" for at, (own, text) in enumerate(cases) if own == name)
        sizes = dict(zip(["precision", "scale"], map(int, sizes), strict=False))
        rules.append(add(column[name], f"CASE $id {branches} END", kind, length=1, **sizes))
    rows = load(database, *rules)
    got = {case: rows[at][column[case[0]]] for at, case in enumerate(cases) if at in rows}
    assert got == {(name, text): it for name, (_, fit, _) in CONVERSIONS.items() for text, it in fit.items()}
    types = judge.columns(database.project.table("public.items"))
    assert [types[it] for it in column.values()] == [kind for kind, *_ in CONVERSIONS.values()]
    reasons = {entry["record"]["id"]: entry["reason"] for entry in database.quarantined()}
    assert sorted([*reasons, *rows]) == list(range(len(cases)))
    assert all(f"does not fit the data type {cases[at][0]}" in reason for at, reason in reasons.items())


def nest(before, inner, after, times):
    return before * times + inner + after * times


def test_a_mistake_is_refused_with_its_place(items):
    deep = "nested more than 36 deep"
    mistakes = {
        "": "at its end: expected a value",
        "$id + * 2": 'at "* 2": expected a value',
        "($id + 1": "at its end: expected `)`",
        "$id 'é'": "expected an operator",
        "name || 'x'": "a column is written $name",
        "$name || 'open": "a ' is not closed",
        "x'abc'": "pairs of hex digits",
        "12abc": "not a number",
        "CASE $id WHEN 1 THEN 2": "expected `END`",
        "1; SELECT 2": "no meaning here",
        "uper($name)": "did you mean `upper`?",
        "substr($name)": "substr() does not take 1 argument",
        "max($id)": "max() does not take 1 argument",
        "operation_indicator('D', 'U')": "does not take 2 argument",
        "'" + "a" * 32767 + "'": "longer than 32 KiB",
        f"$id IN (0{', 0' * 999})": "a shorter list",
        nest("abs(", "$id", ")", 36): deep,
        nest("(", "1", ")", 16000): deep,
        nest("NOT ", "1", "", 8000): deep,
        nest("", "$id", "/1", 16000): deep,
        nest("1 BETWEEN ", "1", "", 3000): deep,
        # Each level would double what is written out.
        nest("(", "$id", " BETWEEN CAST(1 AS INT) AND 2)", 30): deep,
    }

    def refusal(text):
        dataflows.write(items, select("public", "items"), add("v", text))
        return items.project.weir("apply", status=1).stderr

    for text, message in mistakes.items():
        error = refusal(text)
        assert re.match(r"error: shop.json:\d+:\d+: \S+\.rules\[1\]\.expression: ", error), error
        assert message in error
    assert re.search(r"shop.json:\d+.*items: rule 2: unknown column `nmae`", refusal("$nmae"))
    assert items.project.sql("SHOW FLOWS") == []


def test_at_the_limits(items):
    expected = {
        nest("abs(", "$id", ")", 35): "1",
        nest("", "$id", " / 1", 35): "1",
        nest("lower(", "$AR_H_OPERATION", ")", 35): "insert",
        nest("CASE WHEN $id THEN ", "$name", " END", 17): "one",
        nest("", "$id", " + 1", 1200): "1201",
        f"$id IN (1{', 0' * 998})": "1",
        "$name||'" + "a" * 32759 + "'": "one" + "a" * 32759,
    }
    failing = "CASE $id WHEN 2 THEN zeroblob(64 * 1024 * 1024 + 1) WHEN 3 THEN abs(-9223372036854775808) END"
    rows = load(items, add("failing", failing), *(add(f"v{at}", it) for at, it in enumerate(expected)))
    assert list(rows) == [1]
    assert [rows[1][f"v{at}"] for at in range(len(expected))] == list(expected.values())
    reasons = [entry["reason"] for entry in items.quarantined()]
    assert reasons == ["a value would be larger than 64 MiB", "integer overflow"]
