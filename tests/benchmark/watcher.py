"""Follows the log of a Delta table, to tell when a row has arrived."""

import json
import time
from pathlib import Path
from urllib.parse import unquote


class Watcher:
    """Notes when each data file becomes part of a table, from its present version on."""

    def __init__(self, table: Path) -> None:
        self.table = table
        self.version = max(int(entry.stem) for entry in table.glob("_delta_log/[0-9]*.json"))
        self.appeared: dict[str, float] = {}
        self.highest_id = -1

    def look(self) -> bool:
        """Takes in the next version, if there is one."""
        entry = self.table / "_delta_log" / f"{self.version + 1:020}.json"
        if not entry.exists():
            return False
        now = time.time()
        self.version += 1
        for action in map(json.loads, entry.read_text().splitlines()):
            if add := action.get("add"):
                # A file is added again whenever its deletion vector changes.
                self.appeared.setdefault(str(self.table / unquote(add["path"])), now)
                self.highest_id = max(self.highest_id, json.loads(add["stats"])["maxValues"]["id"])
        return True

    def has(self, newest_id: int) -> bool:
        while self.look():
            pass
        return self.highest_id >= newest_id
