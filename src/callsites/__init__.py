"""Put the frames that tail calls erased back into backtraces. docs/api.md is the guide."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from callsites.bulk.grouping import group_crashes
    from callsites.model.crash import Crash, ModuleStatus, SourceLines, Wait
    from callsites.model.errors import InputError
    from callsites.model.findings import Audit, Finding
    from callsites.model.frames import Argument, Backtrace, Check, Frame, Gap, Slot, Thread
    from callsites.model.groups import Group, Grouping
    from callsites.model.report import Module
    from callsites.render.any_json import to_json
    from callsites.session import Session

__version__ = "0.1.0"
__all__ = [
    "Argument",
    "Audit",
    "Backtrace",
    "Check",
    "Crash",
    "Finding",
    "Frame",
    "Gap",
    "Group",
    "Grouping",
    "InputError",
    "Module",
    "ModuleStatus",
    "Session",
    "Slot",
    "SourceLines",
    "Thread",
    "Wait",
    "group_crashes",
    "to_json",
]

# Names load on first use, so that a command imports only what it runs.
_HOMES = {
    "Audit": "model.findings",
    "Backtrace": "model.frames",
    "Argument": "model.frames",
    "Check": "model.frames",
    "Slot": "model.frames",
    "Finding": "model.findings",
    "Frame": "model.frames",
    "Gap": "model.frames",
    "InputError": "model.errors",
    "Module": "model.report",
    "Session": "session",
    "Thread": "model.frames",
    "Crash": "model.crash",
    "ModuleStatus": "model.crash",
    "SourceLines": "model.crash",
    "Wait": "model.crash",
    "Group": "model.groups",
    "Grouping": "model.groups",
    "group_crashes": "bulk.grouping",
    "to_json": "render.any_json",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
