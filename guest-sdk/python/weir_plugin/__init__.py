"""Write a Weir plugin as plain functions.

    from weir_plugin import Reject, transform

    @transform
    def domain(email: str) -> str:
        if "@" not in email:
            raise Reject("the address has no @")
        return email.rpartition("@")[2]

Parameters name the columns to read, keyword-only parameters are options, and annotations give the
types. `weir_plugin.testing` runs a plugin without WebAssembly.
"""

from ._annotations import Float32, Int8, Int16, Int32, Int64, Timestamp, TimestampTz
from ._decorators import dedup, function, rule, transform
from ._outcomes import Drop, Keep, Reject
from ._state import State
from ._step import Step
from ._types import DataType, Field, Schema, numeric

__all__ = [
    "DataType",
    "Drop",
    "Field",
    "Float32",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "Keep",
    "Reject",
    "Schema",
    "State",
    "Step",
    "Timestamp",
    "TimestampTz",
    "dedup",
    "function",
    "numeric",
    "rule",
    "transform",
]
