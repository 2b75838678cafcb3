"""my_plugin: quarantines rows whose quantity is out of range."""

from typing import Annotated

from weir_plugin import Reject, rule


# Parameters are columns, and those after the * are options. A NULL quantity passes without a call;
# annotate it `int | None` to see it.
@rule
def quantity_in_range(quantity: int, *, most: Annotated[int, "The largest quantity"] = 100) -> None:
    if not 1 <= quantity <= most:
        raise Reject(f"the quantity {quantity} is not from 1 to {most}")
