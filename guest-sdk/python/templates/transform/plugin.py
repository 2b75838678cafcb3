"""my_plugin: adds the domain of each row's email address."""

from typing import Annotated

from weir_plugin import Reject, transform


# Parameters are columns, and those after the * are options. A NULL email gives a NULL domain without a
# call; annotate it `str | None` to see it.
@transform(writes="domain")
def domain(email: str, *, lower: Annotated[bool, "Whether to lower-case the domain"] = True) -> str:
    _, at, name = email.rpartition("@")
    if not at:
        raise Reject("the address has no @")
    return name.lower() if lower else name
