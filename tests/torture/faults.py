"""What is done to Weir beside killing it. Each fault counts in `Rig.done` once it has taken effect."""

import hashlib
import random
import re
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from harness.kafka_flow import pairs
from torture import pipeline
from torture.lakes import OnS3
from torture.rig import Rig

Fault = Callable[[Rig, random.Random, bool], None]
"""The last argument says whether the kill waits for its outcome."""


def alter_flow(rig: Rig, chance: random.Random, is_awaited: bool) -> None:
    weir, flow = rig.weir, chance.choice(rig.pipeline.flows)
    alter = f"ALTER FLOW {flow.name} SET"
    logic = max(logic for flow in rig.pipeline.flows for logic in flow.stamps) + 1
    flow.stamps[logic] = None
    if weir.sql(pipeline.stamp(logic), f"{alter} {pipeline.transformations(logic)}") is None:
        return
    # One more transaction may have been committed, and not yet recorded.
    flow.stamps[logic] = len(flow.source.record) + 1
    rig.done["alter-flow"] += 1
    options = flow.options(batch_rows=chance.choice([5, 32, 8192]), interval_ms=chance.choice([20, 50, 150]))
    # Under a schedule, changes reach the table by way of the journal.
    options |= {"flow.mergeSchedule": "* * * * * ?"} if chance.random() < 0.4 else {}
    settings = [
        [f"ADVANCED_CONFIGS WITH {pairs(options)}"],
        [f"CLUSTER = '{chance.choice(['narrow', 'default'])}'"],
    ]
    # A kill may leave a flow paused for some rounds, and each round waits for a commit.
    if flow is not rig.pipeline.flows[0]:
        settings.append(["STATE = PAUSE", "STATE = RESUME"])
    weir.sql(*(f"{alter} {setting}" for setting in chance.choice(settings)))


def replay(rig: Rig, chance: random.Random, is_awaited: bool) -> None:
    weir = rig.weir
    for flow in chance.sample(rig.pipeline.flows, 2):
        which = chance.choice(["", "WHERE id % 2 = 0", "WHERE rule = 'not_negative'"])
        if answer := weir.sql(f"REPLAY QUARANTINE {flow.name} SET {pipeline.REPAIR} {which}"):
            flow.replayed += sum(map(int, re.findall(r"(\d+) replayed", str(answer))))
            rig.done["replay"] += 1


def swap_plugin(rig: Rig, chance: random.Random, is_awaited: bool) -> None:
    """The other file has a custom section more or less: it is another plugin, that does the same."""
    weir, name = rig.weir, chance.choice(pipeline.PLUGINS)
    section, path = b"\x00\x08\x07torture", f"plugins/{name}.wasm"
    old = (rig.folders[0].folder / path).read_bytes()
    new = old.removesuffix(section) if old.endswith(section) else old + section
    for folder in rig.folders.copy():
        folder.write(path, new)
    digest = hashlib.sha256(new).hexdigest()

    def is_over() -> bool:
        return weir.status is not None or any(row["hash"] == digest for row in weir.sql("SHOW PLUGINS") or [])

    if is_awaited:
        weir.wait_until(is_over, f"the new {name} is in force", pause=0.1)
    rig.done["swap-plugin"] += 1


def compact(rig: Rig, chance: random.Random, is_awaited: bool) -> None:
    """delta-rs may lose its race with Weir, or find nothing to merge."""
    tables = [f"public/{chance.choice(rig.pipeline.flows).name}", *chance.sample(rig.tables, 2)]
    if is_awaited and rig.weir.status is not None:
        tables = rig.tables
    rig.done["compact"] += sum(map(rig.lake.compact, tables))


def delete_cache(rig: Rig, chance: random.Random, is_awaited: bool) -> None:
    rig.weir.is_excused = True
    shutil.rmtree(rig.folders[0].folder / ".weir", ignore_errors=True)
    # Compiling them again takes as long as several rounds.
    if chance.random() < 0.1:
        shutil.rmtree(rig.compiled, ignore_errors=True)
    rig.done["delete-cache"] += 1


def cut_power(rig: Rig, chance: random.Random, is_awaited: bool) -> None:
    rig.disk.cut_power(chance, share=chance.choice([0.3, 0.7, 1]))
    rig.done["cut-power"] += 1


def cut_connections(rig: Rig, chance: random.Random, is_awaited: bool) -> None:
    sources = rig.pipeline.sources
    with ExitStack() as outages:
        for source in sources if is_awaited else chance.sample(sources, chance.randint(1, len(sources))):
            outages.enter_context(source.relay.down())
        time.sleep(chance.uniform(0.02, 0.3))
    rig.done["cut-connections"] += 1


def fill_disk(rig: Rig, chance: random.Random, is_awaited: bool) -> None:
    with rig.disk.full(room=chance.randrange(6000)):
        rig.weir.wait_until(rig.disk.has_refused, "it finds the disk full")
        time.sleep(chance.uniform(0, 0.3))
    rig.done["fill-disk"] += 1


def spoil_puts(name: str, how: str, rig: Rig, chance: random.Random, is_awaited: bool) -> None:
    lake = rig.lake
    assert isinstance(lake, OnS3)
    enough = lake.spoiled[how] + chance.randint(4, 16)
    with lake.spoiling(how, chance.random()):
        rig.weir.wait_until(lambda: lake.spoiled[how] >= enough, "it puts more objects")
    rig.done[name] += 1


def take_over(name: str, rig: Rig, chance: random.Random, is_awaited: bool) -> None:
    first, is_frozen = rig.weir, name == "frozen-writer"
    if is_frozen:
        first.send(signal.SIGSTOP)
    rig.folders.reverse()
    commits = rig.lake.commits()
    rig.start()
    rig.weir.is_excused = True
    if is_frozen:
        try:
            rig.wait_for_commit(commits)
            if is_awaited:
                rig.wait_for_recovery()
            time.sleep(chance.uniform(0, 0.2))
        finally:
            first.send(signal.SIGCONT)
    try:
        status = first.wait_for_end("it stops for a second writer")
    finally:
        first.kill()
    first.check_log()
    if status != 1 or "fenced" not in first.log:
        raise first.failure(f"the first writer has ended with status {status}, and not as one that is fenced")
    rig.wait_for_commit(rig.lake.commits())
    rig.done[name] += 1


OPERATIONS: dict[str, Fault] = {
    "alter-flow": alter_flow,
    "replay": replay,
    "swap-plugin": swap_plugin,
    "compact": compact,
}
"""These run beside Weir, and beside any hazard."""

OF_S3: dict[str, Fault] = {
    name: partial(spoil_puts, name, how)
    for name, how in {"fail-puts": "failed", "delay-puts": "delayed", "lose-responses": "lost"}.items()
}
HAZARDS: dict[str, Fault] = {
    "cut-connections": cut_connections,
    "fill-disk": fill_disk,
    "delete-cache": delete_cache,
    **{name: partial(take_over, name) for name in ("second-writer", "frozen-writer")},
    **OF_S3,
}
"""These pass, and Weir must get over them by itself."""

AFTERMATHS: dict[str, Fault] = {"cut-power": cut_power, "delete-cache": delete_cache, "compact": compact}
"""These come between a kill and the next start."""

NAMES = list(OPERATIONS | HAZARDS | AFTERMATHS)
