"""A SQL function that gives the initials of a name."""

from weir_plugin import function


# The annotations are its SQL types. NULL gives NULL without a call; annotate `str | None` to see it.
@function
def my_plugin(name: str) -> str:
    return "".join(word[0].upper() for word in name.split())
