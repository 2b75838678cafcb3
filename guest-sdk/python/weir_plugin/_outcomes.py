"""What a function can say about a row, other than its values."""


class Reject(Exception):
    """Sends the row to the quarantine. Raise it; or, over whole columns, put it in a value's place."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __str__(self) -> str:
        return str(self.reason)


class Drop(Exception):
    """Leaves the row out. A transform uses it like `Reject`.

    A deduplication policy returns it, and may give a value to `store` for the row's key.
    """

    def __init__(self, store: bytes | str | None = None) -> None:
        self.store = store


class Keep:
    """A deduplication policy's verdict to keep the row, and perhaps to `store` a value for its key."""

    __slots__ = ("store",)

    def __init__(self, store: bytes | str | None = None) -> None:
        self.store = store
