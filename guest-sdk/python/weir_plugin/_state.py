"""A stage's key-value store, which reaches the host in bulk."""

from collections.abc import Iterable
from typing import Protocol


class Store(Protocol):
    def get(self, keys: list[bytes]) -> list[bytes | None]: ...

    def put(self, entries: list[tuple[bytes, bytes | None]]) -> None: ...


def as_bytes(value: bytes | str) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, bytearray):
        return bytes(value)
    raise TypeError(f"a key or a stored value must be bytes or str, not {type(value).__name__}")


class State:
    """Bytes by key, committed with the flow's sync. A `str` stands for its UTF-8.

    A transform or rule gets it through a parameter annotated `State`, and then sees rows in source order.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[bytes, bytes | None] = {}
        self._changed: dict[bytes, bytes | None] = {}

    def get(self, key: bytes | str) -> bytes | None:
        key = as_bytes(key)
        if key not in self._known:
            self._known[key] = self._store.get([key])[0]
        return self._known[key]

    def put(self, key: bytes | str, value: bytes | str) -> None:
        key = as_bytes(key)
        self._known[key] = self._changed[key] = as_bytes(value)

    def delete(self, key: bytes | str) -> None:
        key = as_bytes(key)
        self._known[key] = self._changed[key] = None

    def load(self, keys: Iterable[bytes | str | None]) -> None:
        """Fetches many keys at once, so that `get` need not ask the host for each. None is skipped."""
        missing = list({as_bytes(key) for key in keys if key is not None} - self._known.keys())
        if missing:
            self._known.update(zip(missing, self._store.get(missing), strict=True))

    def __enter__(self) -> None:
        """Spans one call. Nothing is remembered beyond it, because the sync may yet roll back."""

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        changed, self._known, self._changed = self._changed, {}, {}
        if changed and failure is None:
            self._store.put(list(changed.items()))
