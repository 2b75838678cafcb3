"""Kills and hinders Weir under a seeded workload, and then accounts for every change of its sources.

Exits 1 if Weir has broken a promise.
"""

import argparse
import os
import random
import shlex
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from harness.stores import CACHE, without_cloud_settings
from torture import faults
from torture.failure import Failure
from torture.lakes import OnS3
from torture.rig import Rig
from torture.rounds import Rounds, plans
from torture.sources import SOURCES, writing

PLANTS = ("acknowledge-early", "publish-twice", "skip-fsync", "stale-state")
FIGURES = {
    "read": "changes",
    "written": "applied",
    **{name: name for name in ("quarantined", "dropped", "replayed", "superseded", "syncs", "versions")},
}


def some_of(names: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = [] if text == "none" else text.split(",")
        if unknown := set(chosen) - set(names):
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)} is not one of {', '.join(names)}")
        return [name for name in names if name in chosen]

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/torture/run", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--seed", type=int, default=random.randrange(10**6), help="by default a new one")
    add("--kills", type=int, default=100, help="default: %(default)s")
    add("--lake", choices=["disk", "s3"], default="disk", help="default: %(default)s")
    add("--sources", type=some_of(list(SOURCES)), default=list(SOURCES), help=f"of {', '.join(SOURCES)}")
    add("--faults", type=some_of(faults.NAMES), help=f"beside kills: none, or of {', '.join(faults.NAMES)}")
    add("--rate", type=float, default=15, help="the most transactions a second in a source; default: 15")
    add("--audit-every", type=int, default=250, metavar="KILLS", help="default: %(default)s")
    add("--binary", type=Path, required=True, help="a Weir with fake-sqlserver beside it; else one is built")
    add("--plant", choices=PLANTS, help="a mistake for a debug build to make, which must be caught")
    add("--aim", metavar="POINT", help="kill a debug build at this point of WEIR_FAULT, and not at random")
    add("--keep", action="store_true", help="keep the folder with the logs and the lake, as a failure does")
    add("--verbose", action="store_true", help="print each round")
    arguments = parser.parse_args()
    possible = [name for name in faults.NAMES if arguments.lake == "s3" or name not in faults.OF_S3]
    if arguments.aim:
        possible = list(faults.AFTERMATHS)
    if arguments.faults is None:
        arguments.faults = possible
    if impossible := set(arguments.faults) - set(possible):
        parser.error(f"with these options there can be no {', '.join(sorted(impossible))}")
    if not arguments.sources or min(arguments.kills, arguments.rate, arguments.audit_every) <= 0:
        parser.error("there must be a source, and the numbers must be above zero")
    return arguments


def listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number} {name}" for name, number in counts.items()) or "nothing"


def report(rig: Rig, kills: Counter[str], chosen: list[str], flows: dict[str, Counter[str]]) -> None:
    print(f"kills: {kills.total()} ({listed(kills)})")
    print(f"faults: {listed({name: rig.done[name] for name in chosen})}")
    print(f"connections cut: {sum(source.relay.cuts for source in rig.pipeline.sources)}")
    print(f"disk: {rig.disk.seen['write']} writes seen, {rig.disk.seen['refused']} refused")
    print(f"power cuts: {listed(rig.disk.lost)}")
    if isinstance(rig.lake, OnS3):
        print(f"puts: {listed(rig.lake.spoiled)}")
    print(f"{'flow':<15}" + "".join(f"{heading:>12}" for heading in FIGURES.values()))
    for name, figures in (flows | {"all": sum(flows.values(), Counter[str]())}).items():
        print(f"{name:<15}" + "".join(f"{figures[figure]:>12}" for figure in FIGURES))


def torture(arguments: argparse.Namespace, scratch: Path, resources: ExitStack) -> None:
    seed, began = arguments.seed, time.monotonic()
    rig = Rig(scratch, resources, seed, arguments.lake, arguments.sources, arguments.plant)
    rounds, planned = Rounds(rig), plans(random.Random(seed), arguments.faults, arguments.kills)
    # A copy that overlaps the stream may show a change twice, so the first rows are copied in peace.
    figures = rounds.settle(random.Random(seed))
    with (scratch / "logs" / "rounds.log").open("w", buffering=1) as log:
        for first in range(0, len(planned), arguments.audit_every):
            with writing(rig.pipeline.sources, 1 / arguments.rate, rig.lake.commits):
                for number, plan in enumerate(planned[first : first + arguments.audit_every], first + 1):
                    for file in [log, sys.stderr] if arguments.verbose else [log]:
                        print(f"{time.monotonic() - began:6.1f} s  round {number}: {plan}", file=file)
                    rounds.play(plan, random.Random(f"{seed} {number}"), arguments.aim)
            figures = rounds.settle(random.Random(f"{seed} {first}"))
            seconds = time.monotonic() - began
            print(f"after {number} kills and {seconds:.0f} s, every change is accounted for", flush=True)
    report(rig, rounds.kills, arguments.faults, figures)


def main() -> int:
    arguments = parse_arguments()
    # delta-rs runs in this process, and must find no account but that of the test's own store.
    for name in os.environ.keys() - without_cloud_settings(os.environ).keys():
        del os.environ[name]
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "WEIR_BINARY": str(arguments.binary.absolute())}
    os.environ.setdefault("WEIR_FIXTURES", str(CACHE / "fixtures"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scratch, keep = Path(tempfile.mkdtemp(prefix="weir-torture-")).resolve(), arguments.keep
    print(f"seed {arguments.seed}, lake {arguments.lake}, sources {', '.join(arguments.sources)}", flush=True)
    try:
        with ExitStack() as resources:
            torture(arguments, scratch, resources)
        return 0
    except Exception as failure:
        if not isinstance(failure, Failure):
            traceback.print_exc()
        keep = True
        seed = [] if any(it.startswith("--seed") for it in sys.argv) else ["--seed", str(arguments.seed)]
        print(f"FAILED with seed {arguments.seed}: {failure}")
        print(f"repeat with: {shlex.join(['tests/torture/run', *sys.argv[1:], *seed])}")
        return 1
    finally:
        if keep:
            print(f"the logs and the lake are in {scratch}")
        else:
            shutil.rmtree(scratch)


if __name__ == "__main__":
    sys.exit(main())
