"""How much was found of each module, and one notice about those that lack debug information."""

from typing import Final

from callsites.index.module import ModuleIndex
from callsites.model.crash import ModuleStatus
from callsites.model.records import make_record
from callsites.process.address_space import LoadedModule
from callsites.tailcall.linker import is_from_kernel

_LACKS: Final = {"stripped": "no symbols", "symbols": "no debug information"}


def statuses(modules: list[LoadedModule], with_frames: list[LoadedModule]) -> list[ModuleStatus]:
    """Debug files are sought only for the modules that hold a frame."""
    found: list[ModuleStatus] = []
    for loaded in modules:
        index, module = loaded.index, loaded.module
        build_id = module.build_id
        if index is None:
            status = "missing"
        else:
            status = _status(index) if loaded in with_frames else "found"
            build_id = build_id or index.binary.main.build_id.hex()
        if loaded.name:
            fields = (loaded.name, build_id or module.debug_id, status)
            found.append(make_record(ModuleStatus, fields))
    return found


def _status(index: ModuleIndex) -> str:
    status: str | None = index.memos.get("status")
    if status is None:
        binary = index.binary
        if binary.dwarf is not None:
            status = "debug-info"
        else:
            has_locals = binary.layout.has_local_symbols
            status = "symbols" if has_locals or binary.main.has_section(".symtab") else "stripped"
        index.memos["status"] = status
    return status


def lack_notices(modules: list[ModuleStatus]) -> list[str]:
    """One notice, or none. A module that is missing has its own, which says where we looked."""
    lacking = [m for m in modules if m.status in _LACKS and not is_from_kernel(m.name)]
    if not lacking:
        return []
    parts: list[str] = []
    for status, lack in _LACKS.items():
        names = [f"{m.name} ({m.build_id or 'no id'})" for m in lacking if m.status == status]
        if names:
            parts.append(f"{lack} for {', '.join(names)}")
    return [f"{'; '.join(parts)}; add the debug files with -d, or use --debuginfod"]
