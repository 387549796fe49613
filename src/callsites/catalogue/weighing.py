"""How much memory an object takes, with all that it alone keeps alive."""

import gc
import sys
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Final

_CONTAINERS: Final = ("builtins", "collections", "functools", "librt", "vec", "callsites")
_SHARED: Final = (type, ModuleType, Enum, BuiltinFunctionType)
_ALIGNMENT: Final = 16


class Scales:
    """Measures objects by following references, so what the layers below keep is all counted."""

    def __init__(self, foreign: tuple[str, ...]) -> None:
        """A class whose full name starts in one of the `foreign` ways belongs to someone else."""
        self._foreign = foreign
        self._is_followed: dict[type, bool] = {}

    def weigh(self, root: object) -> int:
        size, pending, seen = 0, [root], {id(root)}
        referents, size_of = gc.get_referents, sys.getsizeof
        while pending:
            found: list[object] = []
            for each in pending:
                size += -(-size_of(each) // _ALIGNMENT) * _ALIGNMENT
                if isinstance(each, FunctionType):  # Its globals are everyone's.
                    found += each.__closure__ or ()
                elif isinstance(each, dict):  # The collector is not shown keys that are text.
                    found += list(each)
            found += referents(*[each for each in pending if not isinstance(each, FunctionType)])
            pending = []
            for each in found:
                address = id(each)
                if address not in seen:
                    seen.add(address)
                    if self._follows(type(each)):
                        pending.append(each)
        return size

    def _follows(self, kind: type) -> bool:
        is_followed = self._is_followed.get(kind)
        if is_followed is None:
            name = f"{kind.__module__}.{kind.__name__}"
            is_followed = self._is_followed[kind] = (
                name.startswith((*_CONTAINERS, "array"))
                and not name.startswith(self._foreign)
                and not issubclass(kind, _SHARED)
            )
        return is_followed
