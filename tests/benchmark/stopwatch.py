"""Runs a command, and writes what it cost as JSON: `stopwatch.py RESULT COMMAND...`.

A process inherits its parent's peak memory, so the command is started from this small one rather
than from the benchmark, which holds DuckDB.
"""

import json
import os
import sys
import time


def main(result: str, *command: str) -> int:
    start = time.monotonic()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    cost = {
        "wall_s": time.monotonic() - start,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss * 1024 / 1e6,
    }
    with open(result, "w") as file:
        json.dump(cost, file)
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
