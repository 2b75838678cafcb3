"""Reads a phone number as people write it. No reason repeats the number, which is personal data."""

import re
import unicodedata

from numbering_plans import BY_COUNTRY_CODE, PLANS, Plan

# With the dashes, minus sign and invisible direction marks that copying from a document brings.
PUNCTUATION = re.compile(r"[\s().\-/\u2010-\u2015\u2212\u200b-\u200f\u202a-\u202e\u2066-\u2069\ufeff]+")
EXTENSION = re.compile(r"\d[\s,;]*(x|ext\.?|ext=|extension|#)\s*\d+\s*$", re.IGNORECASE)
# What a spreadsheet makes of a number that it takes for a float.
FLOAT = re.compile(r"\s*\+?\d+\.0\s*")
SHORTEST, LONGEST = 7, 15


class Unreadable(Exception):
    pass


def normalise(text: str, region: str | None) -> str | None:
    """The number in E.164, or None for blank text. `region` is for numbers without a country code."""
    if not text.strip():
        return None
    if not text.isascii():
        text = "".join(str(unicodedata.decimal(c, c)) for c in unicodedata.normalize("NFKC", text))
    compact = PUNCTUATION.sub("", text).removeprefix("tel:")
    digits = compact.removeprefix("+")
    if not digits.isdecimal() or FLOAT.fullmatch(text):
        if EXTENSION.search(text):
            raise Unreadable("the number has an extension, which E.164 cannot hold")
        raise Unreadable("it is not a phone number")
    if compact.startswith("+"):
        return international(digits, shows_trunk_prefix="(0" in text)
    if region is None:
        raise Unreadable("the number has no country code, and there is no region")
    if region not in PLANS:
        raise Unreadable("the number has no country code, and the rules of its region are not known")
    plan = PLANS[region]
    if plan.exit_code and digits.startswith(plan.exit_code):
        return international(digits.removeprefix(plan.exit_code), shows_trunk_prefix="(0" in text)
    if plan.needs_trunk_prefix and not digits.startswith(plan.trunk_prefix):
        raise Unreadable(f"the number has no area code, or lacks its leading {plan.trunk_prefix}")
    return national(digits, plan)


def international(digits: str, shows_trunk_prefix: bool) -> str:
    # No country code is the start of another.
    for length in (1, 2, 3):
        if plan := BY_COUNTRY_CODE.get(digits[:length]):
            return national(digits[length:], plan)
    if digits.startswith("0") or not SHORTEST <= len(digits) <= LONGEST:
        raise Unreadable(f"the number is not a country code and more, of {SHORTEST} to {LONGEST} digits")
    if shows_trunk_prefix:
        raise Unreadable("whether the 0 in brackets is dialled from abroad is not known for its country")
    return f"+{digits}"


def national(digits: str, plan: Plan) -> str:
    digits = digits.removeprefix(plan.trunk_prefix)
    if not plan.national.fullmatch(digits):
        raise Unreadable(f"the number has the wrong length or first digits for +{plan.country_code}")
    return f"+{plan.country_code}{digits}"
