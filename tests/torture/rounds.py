"""A round starts Weir, does it some harm, and kills it."""

import hashlib
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from torture.audit import audit
from torture.failure import require
from torture.faults import AFTERMATHS, HAZARDS, OF_S3, OPERATIONS
from torture.rig import Rig

AT_WORK = 0.05
"""A Weir that has written to the lake within so many seconds counts as at work."""
CATCH_UP_EVERY = 25


class Plan(NamedTuple):
    operation: str | None = None
    hazard: str | None = None
    aftermaths: tuple[str, ...] = ()
    is_awaited: bool = False
    """Whether Weir gets the time to carry out the operation, and to recover from the hazard."""
    is_early: bool = False
    """Whether the kill comes while Weir starts and recovers."""

    def __str__(self) -> str:
        kill = "early kill" if self.is_early else "recovery, kill" if self.is_awaited else "kill"
        return ", ".join(filter(None, [self.operation, self.hazard, kill, *self.aftermaths]))


def plans(chance: random.Random, faults: list[str], kills: int) -> list[Plan]:
    """The first rounds have each fault once, and await its outcome. The others are drawn."""
    operations, hazards, aftermaths = (
        [name for name in kind if name in faults] for kind in (OPERATIONS, HAZARDS, AFTERMATHS)
    )
    planned = [Plan(operation=name, is_awaited=True) for name in operations]
    planned += [Plan(hazard=name, is_awaited=True) for name in hazards]
    chance.shuffle(planned)
    planned += [Plan()] * (len(aftermaths) - len(planned))
    for place, name in enumerate(aftermaths):
        planned[place] = planned[place]._replace(aftermaths=(name,))

    def draw(names: list[str], share: float) -> str | None:
        return chance.choice(names) if names and chance.random() < share else None

    while len(planned) < kills:
        after = tuple(name for name in aftermaths if chance.random() < (0.3 if name == "cut-power" else 0.04))
        is_due = len(planned) % CATCH_UP_EVERY == 0
        if not is_due and chance.random() < 0.15:
            planned.append(Plan(aftermaths=after, is_early=True))
        else:
            operation, hazard = draw(operations, 0.2), draw(hazards, 0.15)
            is_awaited = is_due or bool(operation or hazard) and chance.random() < 0.15
            planned.append(Plan(operation, hazard, after, is_awaited))
    return planned[:kills]


class Rounds:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._start_up = 0.3
        """The seconds from the last start to its first commit."""
        self.kills: Counter[str] = Counter()

    def play(self, plan: Plan, chance: random.Random, aim: str | None) -> None:
        rig = self._rig
        commits = rig.lake.commits()
        if aim:
            rig.start(WEIR_FAULT=f"{aim}:{chance.randint(3, 8)}:kill")
            if rig.weir.wait_for_end(f"it passes {aim}") != -signal.SIGABRT:
                raise rig.weir.failure(f"Weir has ended before it passed {aim}")
            self.kills[f"at {aim}"] += 1
        else:
            rig.start(**rig.lake.settings(may_spoil=plan.hazard in OF_S3))
            with ThreadPoolExecutor(1) as beside:
                try:
                    self._harm(plan, chance, commits, beside)
                finally:
                    rig.weir.kill()
        rig.weir.check_log()
        rig.disk.take_stock()
        for name in plan.aftermaths:
            AFTERMATHS[name](rig, chance, plan.is_awaited)

    def _harm(
        self, plan: Plan, chance: random.Random, commits: Counter[str], beside: ThreadPoolExecutor
    ) -> None:
        rig, began, operation = self._rig, time.monotonic(), None
        if plan.is_early:
            time.sleep(self._start_up * chance.uniform(0.3, 1))
        else:
            rig.wait_for_commit(commits)
            self._start_up = min(time.monotonic() - began, 2 * self._start_up)
            # Flows from some sources are slower to start, and must have their share of kills in a sync.
            wanted, latest = chance.randint(1, len(rig.pipeline.flows)), time.monotonic() + self._start_up
            while len(rig.lake.commits() - commits) < wanted and time.monotonic() < latest:
                time.sleep(0.01)
            rig.weir.is_excused = bool(plan.hazard)
            if plan.operation:
                own_chance = random.Random(chance.random())
                operation = beside.submit(OPERATIONS[plan.operation], rig, own_chance, plan.is_awaited)
            if plan.hazard:
                time.sleep(chance.uniform(0, 0.1))
                HAZARDS[plan.hazard](rig, chance, plan.is_awaited)
            if plan.is_awaited:
                if operation:
                    rig.weir.wait_until(operation.done, f"{plan.operation} is done")
                rig.wait_for_recovery()
            time.sleep(chance.uniform(0, 0.3))
        if rig.weir.status is not None:
            raise rig.weir.failure(f"Weir has ended by itself, with status {rig.weir.status}")
        is_at_work = time.time() - rig.lake.last_write() < AT_WORK
        rig.weir.kill()
        has_committed = rig.lake.commits() - commits
        self.kills["in recovery" if not has_committed else "at work" if is_at_work else "between writes"] += 1
        if operation:
            operation.result()

    def settle(self, chance: random.Random) -> dict[str, Counter[str]]:
        """Lets Weir catch up with sources that rest, and audits the lake."""
        rig, folder = self._rig, self._rig.folders[0]
        if rig.tables:
            for statement in rig.resumptions(folder.sql("SHOW FLOWS")):
                folder.sql(statement)
        rig.start("--once")
        if status := rig.weir.wait_for_end("it has caught up"):
            raise rig.weir.failure(f"`weir run --once` has ended with status {status}")
        rig.weir.check_log()
        rig.disk.take_stock()
        assert rig.disk.seen["write"], "the simulated disk sees none of Weir's writes"
        for plugin in folder.sql("SHOW PLUGINS"):
            file = folder.folder / "plugins" / f"{plugin['name']}.wasm"
            is_in_force = plugin["hash"] == hashlib.sha256(file.read_bytes()).hexdigest()
            require(is_in_force, f"the last {file.name} is not in force: {plugin}")
        lake = rig.lake.folder()
        rig.tables = sorted(str(log.parent.relative_to(lake)) for log in lake.glob("*/*/_delta_log"))
        return audit(lake, rig.pipeline, folder.sql("SHOW FLOWS"), chance)
