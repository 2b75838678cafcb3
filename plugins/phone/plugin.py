"""A transform that writes phone numbers in E.164: `020 7946 0018` in GB becomes `+442079460018`."""

from typing import Annotated, Literal

from e164 import Unreadable, normalise
from numbering_plans import PLANS
from weir_plugin import Reject, Step, transform


@transform.setup
def phone(
    *,
    column: Annotated[str, "The text column of numbers"] = "phone",
    into: Annotated[str | None, "The column to write, if not the same one"] = None,
    region: Annotated[str | None, "The country of numbers without a country code, such as GB"] = None,
    region_column: Annotated[str | None, "A column of countries, which comes before `region`"] = None,
    unreadable: Annotated[Literal["reject", "null"], "What a number that cannot be read gives"] = "reject",
) -> Step:
    default = region.strip().upper() if region else None
    if default and default not in PLANS:
        raise ValueError(
            f"option 'region': the rules of '{region}' are not known, only of {', '.join(PLANS)}"
        )

    def convert(number: str, own_region: str | None = None) -> str | None:
        try:
            return normalise(number, (own_region or "").strip().upper() or default)
        except Unreadable as why:
            if unreadable == "null":
                return None
            raise Reject(f"column '{column}': {why}") from None

    if region_column:
        return Step(convert, reads=[column, region_column], writes=into or column)

    def convert_in_default_region(number: str) -> str | None:
        return convert(number)

    return Step(convert_in_default_region, reads=column, writes=into or column)
