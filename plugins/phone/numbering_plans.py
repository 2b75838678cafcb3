"""The countries whose rules the plugin knows: prefixes, lengths and first digits of ordinary numbers.

A number that passes is well formed. It may still be in a range that nobody has been given.
"""

import re
from typing import NamedTuple


class Plan(NamedTuple):
    country_code: str
    # The digits after the country code.
    national: re.Pattern[str]
    # Dialled before a national number at home, and left out from abroad.
    trunk_prefix: str = "0"
    # Dialled at home in place of `+`. Empty where that depends on the carrier.
    exit_code: str = "00"
    # Without the trunk prefix, a national number could be taken for a local one that lacks its area code.
    needs_trunk_prefix: bool = False


NORTH_AMERICA = Plan("1", re.compile(r"[2-9]\d\d[2-9]\d{6}"), trunk_prefix="1", exit_code="011")

PLANS = {
    "AU": Plan("61", re.compile(r"[2-478]\d{8}|1[38]00\d{6}"), exit_code="0011"),
    "BE": Plan("32", re.compile(r"4\d{8}|[1-9]\d{7}")),
    "BR": Plan("55", re.compile(r"[1-9]{2}(9\d{8}|[2-5]\d{7})"), exit_code=""),
    "CA": NORTH_AMERICA,
    "CH": Plan("41", re.compile(r"[2-9]\d{8}")),
    "DE": Plan("49", re.compile(r"[1-9]\d{5,12}"), needs_trunk_prefix=True),
    "ES": Plan("34", re.compile(r"[5-9]\d{8}"), trunk_prefix=""),
    "FR": Plan("33", re.compile(r"[1-9]\d{8}")),
    "GB": Plan("44", re.compile(r"[1-35789]\d{9}|1\d{8}|800\d{6}")),
    "IE": Plan("353", re.compile(r"[124-9]\d{6,8}"), needs_trunk_prefix=True),
    "IN": Plan("91", re.compile(r"[1-9]\d{9}")),
    "IT": Plan("39", re.compile(r"0[1-9]\d{4,9}|3\d{8,9}"), trunk_prefix=""),
    "JP": Plan("81", re.compile(r"[1-9]\d{8}|[5-9]0\d{8}"), exit_code="010"),
    "MX": Plan("52", re.compile(r"[2-9]\d{9}"), trunk_prefix=""),
    "NL": Plan("31", re.compile(r"[1-9]\d{8}")),
    "PL": Plan("48", re.compile(r"[1-9]\d{8}"), trunk_prefix=""),
    "PT": Plan("351", re.compile(r"[236-9]\d{8}"), trunk_prefix=""),
    "SG": Plan("65", re.compile(r"[3689]\d{7}"), trunk_prefix="", exit_code=""),
    "US": NORTH_AMERICA,
}

BY_COUNTRY_CODE = {plan.country_code: plan for plan in PLANS.values()}
