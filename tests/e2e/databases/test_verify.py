"""`weir verify` finds the keys in which a table differs from its database, and no others."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from harness.project import wait_until


def verify(database, *arguments, status=0, wait=0):
    done = database.project.weir("verify", "items", "--wait", str(wait), *arguments, status=status)
    return done.stdout.splitlines()


def test_keys_that_differ_are_printed_in_ranges_until_the_flow_catches_up(items):
    items.grow(300)
    items.define(options={"flow.batchRows": 50})
    items.run()
    assert verify(items) == ["public.items: 300 key(s): 300 same"]

    items.execute("DELETE FROM items WHERE id BETWEEN 10 AND 19 OR id = 21")
    items.execute("UPDATE items SET name = NULL WHERE id = 2")
    items.execute("INSERT INTO items VALUES (-5, 'a', 1), (1000, 'b', 1), (2000, 'c', 1)")
    before = sorted(items.project.lake.rglob("*"))
    assert verify(items, status=3, wait=1) == [
        'public.items: missing {"id":-5}',
        'public.items: different {"id":2}',
        'public.items: extra {"id":10} to {"id":19} (10 keys)',
        'public.items: extra {"id":21}',
        'public.items: missing {"id":1000} to {"id":2000} (2 keys)',
        "public.items: 303 key(s): 288 same, 3 missing, 11 extra, 1 different",
    ]
    *keys, counts = map(json.loads, verify(items, "--format", "json", "--ignore", "name", status=3))
    assert [it["key"]["id"] for it in keys] == [-5, *range(10, 20), 21, 1000, 2000]
    assert (counts["keys"]["same"], counts["keys"]["different"]) == (289, 0)
    assert sorted(items.project.lake.rglob("*")) == before

    items.run()
    assert verify(items) == ["public.items: 292 key(s): 292 same"]


def test_the_source_goes_through_the_stages(items):
    items.define(
        "TRANSFORMATIONS = ('shaped') VALIDATIONS = ('small')",
        {"flow.softDeletes": "true"},
        """CREATE TRANSFORMATION shaped AS
          SELECT id * 2 AS twice, upper(name) AS name, amount, unnest([1, 2]) AS copy
          FROM input WHERE id <> 2;
        CREATE VALIDATION small CHECK (amount < 100);""",
    )
    items.execute("INSERT INTO items VALUES (4, 'four', 40)")
    items.run()
    items.execute("UPDATE items SET amount = 500 WHERE id = 3")
    items.execute("DELETE FROM items WHERE id = 4")
    items.run()
    assert verify(items) == ["public.items: 2 key(s): 1 same, 1 quarantined"]
    items.execute("UPDATE items SET name = 'uno' WHERE id = 1")
    assert verify(items, status=3)[0] == 'public.items: different {"id":1}'


def test_a_key_that_is_only_late_is_no_difference(items):
    items.define()
    items.run()
    items.execute("UPDATE items SET amount = 0 WHERE id = 1")
    items.project.sql("ALTER FLOW items SET STATE = PAUSE")
    with items.project.running(), items.project.connect() as server, ThreadPoolExecutor() as pool:
        lines = pool.submit(verify, items, wait=10)
        wait_until(lambda: lines.done() or any(items.project.folder.glob(".weir/scratch/*/0/*")), "it reads")
        time.sleep(0.5)
        server.execute("ALTER FLOW items SET STATE = RESUME")
        assert lines.result() == ["public.items: 3 key(s): 3 same"]


def test_a_busy_key_is_a_difference_if_the_table_stands_still(items):
    items.define()
    items.run()
    items.execute("UPDATE items SET amount = 0 WHERE id = 1")
    with ThreadPoolExecutor() as pool:
        lines = pool.submit(verify, items, wait=1, status=3)
        while not lines.done():
            items.execute("UPDATE items SET amount = amount - 1 WHERE id = 1")
            time.sleep(0.1)
    assert lines.result()[0] == 'public.items: different {"id":1}'


def test_tables_are_chosen_by_name_and_mistakes_are_explained(pair):
    pair.define(options=pair.listing("items", "other"))
    pair.run()
    pair.execute("DELETE FROM other WHERE id = 1")
    assert verify(pair, "--table", "items") == ["public.items: 3 key(s): 3 same"]
    assert 'public.other: extra {"id":1}' in verify(pair, status=3)
    for arguments, said in [
        (["itms"], "did you mean `items`"),
        (["items", "--table", "nothing"], "unknown table `nothing`"),
        (["items", "--ignore", "amuont"], "did you mean `amount`"),
    ]:
        assert said in pair.project.weir("verify", *arguments, status=1).stderr


def test_an_append_only_table_has_no_present_rows_to_compare(items):
    items.define("WRITE_MODE = 'IMMUTABLE'")
    items.run()
    done = items.project.weir("verify", "items", status=1)
    assert "append only" in done.stdout and "no mutable table" in done.stderr
