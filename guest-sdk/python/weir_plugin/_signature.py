"""What a function's parameters stand for: columns, options and state."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

from ._annotations import Hint
from ._options import Option
from ._state import State


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        plain = function.func if isinstance(function, partial) else function
        self.name: str = getattr(plain, "__name__", type(plain).__name__)
        hints = get_type_hints(plain, include_extras=True)
        self.returns = Hint.of(hints.get("return", Any))
        self.is_generator = inspect.isgeneratorfunction(inspect.unwrap(plain)) or self.returns.is_iterator()
        self.columns: dict[str, Hint] = {}
        # That of `*args`.
        self.further_columns: Hint | None = None
        self.state: str | None = None
        self._keywords: list[tuple[str, Hint, Any]] = []
        for name, parameter in inspect.signature(function).parameters.items():
            hint = Hint.of(hints.get(name, Any))
            if hint.base is State:
                self.state = name
            elif parameter.kind is parameter.KEYWORD_ONLY:
                self._keywords.append((name, hint, parameter.default))
            elif parameter.kind is parameter.VAR_KEYWORD:
                raise TypeError(f"{self.name}: each option needs a parameter of its own, not **{name}")
            elif self.state:
                raise TypeError(f"{self.name}: '{self.state}' must come after the columns")
            elif parameter.kind is parameter.VAR_POSITIONAL:
                self.further_columns = hint
            else:
                self.columns[name] = hint

    def options(self) -> list[Option]:
        return [Option(*keyword) for keyword in self._keywords]
