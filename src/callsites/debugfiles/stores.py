"""The layouts in which symbol stores keep files by their ids."""

import os
from collections.abc import Iterator

from callsites.debugfiles.identity import Identity

_KINDS = ("executable", "debuginfo")


def paths_in_store(root: str, wanted: Identity) -> Iterator[str]:
    """Where the build's files would be. A debug id may give only the start of a build id."""
    prefix = wanted.build_id_prefix.hex()
    if len(prefix) < 4:
        return
    digits = (wanted.build_id or wanted.debug_id).hex()
    root = os.path.join(root, "")
    # GDB's `.build-id/ab/cdef.debug`, and Sentry's unified `ab/cdef/debuginfo`.
    for start in dict.fromkeys([prefix, digits]):
        for layout in (f"{root}.build-id/", root):
            for path in _starting_with(layout + start[:2], start[2:], wanted):
                yield path
                yield from (f"{path}/{kind}" for kind in _KINDS)
    # The cache of a debuginfod client, and a server's own paths.
    for layout in (root, f"{root}buildid/"):
        yield from (f"{layout}{digits}/{kind}" for kind in _KINDS)
    # Microsoft's simple symbol query protocol.
    yield f"{root}_.debug/elf-buildid-sym-{digits:0<40}/_.debug"
    yield f"{root}_.dwarf/mach-uuid-sym-{digits}/_.dwarf"
    # LLDB's file-mapped UUID folders.
    parts = [digits[at : at + 4] for at in range(0, 20, 4)]
    mapped = root + "/".join([*parts, digits[20:]]).upper()
    yield from (mapped, mapped + ".app")


def _starting_with(folder: str, start: str, wanted: Identity) -> list[str]:
    if not os.access(folder, os.F_OK):
        return []
    if len(wanted.build_id) > 16:  # It is whole, which spares listing a large folder.
        return [f"{folder}/{start}{suffix}" for suffix in ("", ".debug")]
    try:
        return [f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.startswith(start)]
    except OSError:
        return []
