"""The decorators that make a module's functions a plugin. Each leaves the function callable as it was."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

from . import _options
from ._signature import Signature
from ._step import Reads, Step, Writes
from ._types import Schema

F = TypeVar("F", bound=Callable[..., Any])
Role = Literal["transform", "rule", "dedup", "function"]
MARK = "_weir_declarations"


@dataclass(frozen=True)
class Declaration:
    """One use of a decorator."""

    role: Role
    name: str
    # The steps themselves (a policy has two), or else a set-up function that returns them.
    steps: tuple[Step, ...] = ()
    setup: Callable[..., Any] | None = None

    def options(self) -> list[_options.Option]:
        functions = [self.setup] if self.setup else [step.function for step in self.steps]
        return list({o.name: o for function in functions for o in Signature(function).options()}.values())

    def resolve(self, schema: Schema, given: Mapping[str, str]) -> list[tuple[Step, dict[str, Any]]]:
        """Each step, with the options to pass to it."""
        _options.check_known(self.options(), given)
        if self.setup is None:
            return [(step, _options.parse(Signature(step.function).options(), given)) for step in self.steps]
        arguments = [schema] if Signature(self.setup).columns else []
        returned = self.setup(*arguments, **_options.parse(self.options(), given))
        steps = returned if isinstance(returned, tuple) else (returned,)
        count, expected = (2, "(key, decide), each ") if self.role == "dedup" else (1, "")
        if len(steps) != count or not all(isinstance(step, Step) or callable(step) for step in steps):
            raise TypeError(f"{self.name} must return {expected}a Step or a function")
        return [(_as_step(step), {}) for step in steps]


def declarations(value: object) -> tuple[Declaration, ...]:
    found = getattr(value, MARK, ()) if callable(value) else ()
    return found if isinstance(found, tuple) else ()


def _as_step(step: Step | Callable[..., Any]) -> Step:
    return step if isinstance(step, Step) else Step(step)


def _declare(function: F, declaration: Declaration) -> F:
    setattr(function, MARK, (*declarations(function), declaration))
    return function


class _Decorator:
    _role: Role

    def setup(self, function: F) -> F:
        """Marks a function that runs once, and returns the `Step` (or plain function) for the rows.

        It takes the input's `Schema`, if it likes, and the options. A policy's returns `(key, decide)`.
        """
        return _declare(function, Declaration(self._role, function.__name__, setup=function))


class _Transform(_Decorator):
    _role = "transform"

    @overload
    def __call__(self, function: F, /) -> F: ...

    @overload
    def __call__(
        self, /, *, reads: Reads = None, writes: Writes = None, columns: bool = False
    ) -> Callable[[F], F]: ...

    def __call__(
        self, function: Any = None, /, *, reads: Reads = None, writes: Writes = None, columns: bool = False
    ) -> Any:
        """Marks a function whose results add or replace columns. The settings are those of `Step`.

        It may raise `Reject` or `Drop`. A generator makes a row of each thing that it yields.
        """
        return _decorate(self._role, function, reads=reads, writes=writes, columns=columns)


class _Rule(_Decorator):
    _role = "rule"

    @overload
    def __call__(self, function: F, /) -> F: ...

    @overload
    def __call__(self, /, *, reads: Reads = None, columns: bool = False) -> Callable[[F], F]: ...

    def __call__(self, function: Any = None, /, *, reads: Reads = None, columns: bool = False) -> Any:
        """Marks a validation: it raises `Reject`, or returns False, for a row that breaks it."""
        return _decorate(self._role, function, reads=reads, columns=columns)


class _Dedup(_Decorator):
    _role = "dedup"

    def __call__(
        self, *, key: Step | Callable[..., Any], reads: Reads = None, columns: bool = False
    ) -> Callable[[F], F]:
        """Marks a policy: it takes what is stored for the row's key, then columns; and returns Keep or Drop.

        `key` returns a row's key as bytes or text, or None for a row that is always kept.
        """

        def mark(decide: F) -> F:
            steps = _as_step(key), Step(decide, reads=reads, columns=columns)
            return _declare(decide, Declaration(self._role, decide.__name__, steps))

        return mark


class _Function:
    @overload
    def __call__(self, function: F, /) -> F: ...

    @overload
    def __call__(self, /, *, name: str | None = None, columns: bool = False) -> Callable[[F], F]: ...

    def __call__(self, function: Any = None, /, *, name: str | None = None, columns: bool = False) -> Any:
        """Marks a scalar function for SQL. Its annotations are its signature."""
        return _decorate("function", function, name, columns=columns)


def _decorate(role: Role, function: Any, name: str | None = None, **settings: Any) -> Any:
    def mark(function: F) -> F:
        return _declare(function, Declaration(role, name or function.__name__, (Step(function, **settings),)))

    return mark if function is None else mark(function)


transform = _Transform()
rule = _Rule()
dedup = _Dedup()
function = _Function()
