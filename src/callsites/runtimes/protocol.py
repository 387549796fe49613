"""What a language runtime provides. Its code is imported only for a dump that holds it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from callsites.debugfiles.finder import FileFinder
from callsites.model import limits
from callsites.model.errors import DamagedDataError
from callsites.model.frames import Frame, Gap
from callsites.model.report import Stack
from callsites.process.address_space import LoadedModule
from callsites.process.memory import Process
from callsites.unwind.walker import Guide


class Overlay(NamedTuple):
    """A runtime's frames in one stack. The keys are the depths of the walk's frames."""

    hosted: dict[int, list[Frame]]
    """Interpreted frames, which stand before the native frame that runs them."""
    replaced: dict[int, list[Frame | Gap]]
    """What stands for a frame of compiled managed code, and for the gap above it."""
    unplaced: list[Frame | Gap]
    """Frames that are certain, but whose place among the native ones is not known."""
    interpreter: str | None = None
    """The module whose native frames are only the interpreter at work."""
    fault: tuple[int, str] | None = None
    holds_gil: bool = False


class Runtime(Guide):
    """A language runtime in a dump. The constructor raises DamagedDataError if it is unreadable."""

    def __init__(self, process: Process, module: LoadedModule, finder: FileFinder) -> None:
        self.process = process
        self.module = module
        self.finder = finder
        self.notices: list[str] = []

    def overlay(self, stack: Stack, with_values: bool) -> Overlay:
        return Overlay({}, {}, [])


def linked(first: int, following: Callable[[int], int], end: int = 0) -> Iterator[int]:
    """The items of a list in the dump, which may be damaged."""
    seen: set[int] = set()
    while first not in (0, end):
        if first in seen or len(seen) >= limits.RUNTIME_THREADS:
            raise DamagedDataError(f"the list at {first:#x} does not end")
        seen.add(first)
        yield first
        first = following(first)
