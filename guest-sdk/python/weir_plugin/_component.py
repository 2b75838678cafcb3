"""The component's exports. componentize-py imports this while it builds, and keeps the memory that results.

Only this module and `_wire` need the generated bindings, so only they cannot be imported natively.
"""

import decimal
import gc
import importlib
import logging
import sys
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar, ParamSpec, TypeVar, get_args

from componentize_py_types import Err
from wit_world.exports import about, dedup, function, rule, transform
from wit_world.imports import logging as host_log
from wit_world.imports import state as host_state
from wit_world.imports import types

from . import _dedup, _rule, _transform, _wire
from ._arrays import pack_bits
from ._decorators import Declaration, Role
from ._failures import describe, encodable
from ._late_imports import keep_sources
from ._plugin import Plugin
from ._stage import DECIMAL_CONTEXT
from ._state import State
from ._types import Schema

P = ParamSpec("P")
R = TypeVar("R")


class HostLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = sum(record.levelno >= least for least in (logging.INFO, logging.WARNING, logging.ERROR))
        try:
            host_log.log(host_log.Level(level), encodable(self.format(record)))
        except Exception:
            self.handleError(record)


def load() -> Plugin:
    sys.dont_write_bytecode = True
    decimal.setcontext(DECIMAL_CONTEXT.copy())
    # A handler of its own would repeat each message, and the host cannot be called during the build.
    logging.basicConfig(level=logging.DEBUG, handlers=[logging.NullHandler()])
    try:
        module = importlib.import_module("plugin")
        loaded = Plugin(module)
    except BaseException as error:
        # build.py shows what is between the marks.
        print(f"\x1e{describe(error)[:4000]}\x1e", file=sys.stderr)
        raise RuntimeError("plugin.py did not load") from None
    logging.root.addHandler(HostLog())
    # It imports much on first use, which each instance would otherwise compile.
    datetime.strptime("2000", "%Y")
    keep_sources(Path(module.__file__ or "").parent)
    # Later collections then skip these objects, and leave their pages shared between instances.
    gc.collect()
    gc.freeze()
    return loaded


plugin = load()


def reporting(method: Callable[P, R]) -> Callable[P, R]:
    """Turns an exception into the call's error. Left alone, it would be a trap."""

    @wraps(method)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            return method(*arguments, **keywords)
        except BaseException as error:
            message = describe(error)
        raise Err(message)

    return call


def arguments_for(role: Role, setup: types.Setup) -> tuple[Declaration, Schema, dict[str, str]]:
    return plugin.stages[role], _wire.schema(setup.input), dict(setup.options)


class Transform:
    # On the class, because the bindings make an instance for each method.
    stage: ClassVar[_transform.Transform]

    @reporting
    def init(self, setup: types.Setup) -> transform.Plan:
        Transform.stage = stage = _transform.Transform(*arguments_for("transform", setup), State(host_state))
        writes = [types.Field(field.name, _wire.nodes(field.type)) for field in stage.writes]
        return transform.Plan([field.name for field in stage.reads], writes, stage.state is not None)

    @reporting
    def apply(self, batch: Any) -> transform.Output:
        output: Any = self.stage.apply(batch.columns, batch.rows)
        return transform.Output(output.origins, output.columns, _wire.rejections(output.rejected))


class Rule:
    stage: ClassVar[_rule.Rule]

    @reporting
    def init(self, setup: types.Setup) -> rule.Plan:
        Rule.stage = stage = _rule.Rule(*arguments_for("rule", setup), State(host_state))
        return rule.Plan([field.name for field in stage.reads], stage.state is not None)

    @reporting
    def check(self, batch: Any) -> list[types.Rejection]:
        return _wire.rejections(self.stage.check(batch.columns, batch.rows))


class Dedup:
    stage: ClassVar[_dedup.Dedup]

    @reporting
    def init(self, setup: types.Setup) -> dedup.Plan:
        Dedup.stage = _dedup.Dedup(*arguments_for("dedup", setup))
        return dedup.Plan([field.name for field in self.stage.reads])

    @reporting
    def keys(self, batch: Any) -> Any:
        return self.stage.keys(batch.columns, batch.rows)

    @reporting
    def decide(self, batch: Any, stored: Any) -> dedup.Verdict:
        store: Any
        keep, store = self.stage.decide(batch.columns, batch.rows, stored)
        return dedup.Verdict(pack_bits(keep), store)


class Function:
    def signatures(self) -> list[function.Signature]:
        return [
            function.Signature(one.name, [_wire.nodes(f.type) for f in one.reads], _wire.nodes(one.returns))
            for one in plugin.functions
        ]

    @reporting
    def call(self, index: int, batch: Any) -> Any:
        return plugin.functions[index].call(batch.columns, batch.rows)


class About:
    def describe(self) -> about.Description:
        settings = [
            about.Setting(about.Role[role.upper()], option.name, option.help())
            for role, options in plugin.options.items()
            for option in options
        ]
        unused = [about.Role[role.upper()] for role in get_args(Role) if not plugin.has(role)]
        return about.Description(settings, unused)
