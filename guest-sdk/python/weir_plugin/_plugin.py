"""What a module declares."""

from types import ModuleType

from ._decorators import Declaration, Role, declarations
from ._function import Function


class Plugin:
    """Checks all that does not depend on a flow, so that a mistake there fails the build."""

    def __init__(self, module: ModuleType) -> None:
        found = {id(one): one for value in vars(module).values() for one in declarations(value)}.values()
        if not found:
            raise ValueError("plugin.py has no function marked @transform, @rule, @dedup or @function")
        self.functions = [Function(one) for one in found if one.role == "function"]
        self.stages: dict[Role, Declaration] = {}
        for one in found:
            if one.role != "function" and (first := self.stages.setdefault(one.role, one)) is not one:
                raise ValueError(
                    f"a plugin has one {one.role}, but {first.name} and {one.name} are both marked"
                )
        self.options = {role: one.options() for role, one in self.stages.items()}

    def has(self, role: Role) -> bool:
        return bool(self.functions) if role == "function" else role in self.stages
