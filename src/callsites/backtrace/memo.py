"""Answers that later reports share. The crashes of one build repeat few addresses."""

from typing import Any, Final, final

from callsites.model.report import Module
from callsites.process.address_space import LoadedModule

_MOST_ENTRIES: Final = 100_000


@final
class Memo:
    """An entry that is keyed by an object's `id` holds that object, so the id stays its own."""

    def __init__(self) -> None:
        self.modules: dict[Module, LoadedModule] = {}
        self.places: dict[object, Any] = {}
        self.segments: dict[object, Any] = {}

    def trim(self) -> None:
        if len(self.modules) + len(self.places) + len(self.segments) > _MOST_ENTRIES:
            self.clear()

    def clear(self) -> None:
        self.modules, self.places, self.segments = {}, {}, {}
