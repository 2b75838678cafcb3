"""my_plugin: keeps a row only if its version is the highest yet for its id."""

from weir_plugin import Drop, Keep, dedup


# Parameters are columns. A row with a NULL id has no key, and is kept.
def key(id: int) -> str:
    return str(id)


# The first parameter is what was last stored for the row's key.
@dedup(key=key)
def newer_only(stored: bytes | None, version: int) -> Keep | Drop:
    if stored is not None and version <= int(stored):
        return Drop()
    return Keep(store=str(version))
