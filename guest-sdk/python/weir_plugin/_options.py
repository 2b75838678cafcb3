"""A plugin's options: the keyword-only parameters of its functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from inspect import Parameter
from typing import Any, Literal

from ._annotations import Hint


def _boolean(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]


PARSERS: dict[Any, tuple[Callable[[str], Any], str]] = {
    bool: (_boolean, "true or false"),
    int: (int, "an integer"),
    float: (float, "a number"),
    Decimal: (Decimal, "a number"),
    date: (date.fromisoformat, "a date like 2030-01-31"),
    datetime: (datetime.fromisoformat, "a time like 2030-01-31T23:59:00Z"),
}


@dataclass(frozen=True)
class Option:
    name: str
    hint: Hint
    default: Any

    def __post_init__(self) -> None:
        scalar = self.hint.argument(0) if self.hint.base in (list, Sequence) else self.hint
        if scalar.base not in (str, Any, Literal, *PARSERS):
            raise TypeError(f"option '{self.name}' cannot be {self.hint}")

    @property
    def required(self) -> bool:
        return self.default is Parameter.empty

    def help(self) -> str:
        """The text in its `Annotated`, and its default."""
        text = " ".join(" ".join(note for note in self.hint.notes if isinstance(note, str)).split())
        if self.default is None:
            return text
        return f"{text} ({'required' if self.required else f'default: {_written(self.default)}'})".lstrip()

    def parse(self, text: str) -> Any:
        if self.hint.base in (list, Sequence):
            items = text.split(",") if text.strip() else []
            return [self._parse_scalar(self.hint.argument(0), item.strip()) for item in items]
        return self._parse_scalar(self.hint, text)

    def _parse_scalar(self, hint: Hint, text: str) -> Any:
        if hint.base in (str, Any):
            return text
        parse: Callable[[str], Any]
        if hint.base is Literal:
            choices = {str(choice): choice for choice in hint.arguments}
            parse, expected = choices.__getitem__, f"one of {', '.join(choices)}"
        else:
            parse, expected = PARSERS[hint.base]
        try:
            return parse(text.strip())
        except (KeyError, ValueError, ArithmeticError):
            raise ValueError(f"option '{self.name}': expected {expected}, found '{text}'") from None


def _written(value: Any) -> str:
    """As a user would give it."""
    if isinstance(value, list | tuple):
        return ", ".join(map(_written, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)


def check_known(options: Sequence[Option], given: Mapping[str, str]) -> None:
    known = [option.name for option in options]
    for name in given:
        if name not in known:
            others = f"the options are: {', '.join(known)}" if known else "the plugin has no options"
            raise ValueError(f"unknown option '{name}'; {others}")


def parse(options: Sequence[Option], given: Mapping[str, str]) -> dict[str, Any]:
    """The keyword arguments for a function that has these options."""
    for option in options:
        if option.required and option.name not in given:
            raise ValueError(f"the option '{option.name}' is required")
    return {option.name: option.parse(given[option.name]) for option in options if option.name in given}
