"""From a path to the binaries in it."""

import mmap
import os
import stat

from callsites.model.errors import DamagedDataError, InputError, unreadable
from callsites.objects import elf_headers
from callsites.objects.base import ObjectFile
from callsites.objects.elf import ElfFile

_MACH_O_MAGICS = (
    b"\xcf\xfa\xed\xfe",
    b"\xce\xfa\xed\xfe",
    b"\xca\xfe\xba\xbe",
    b"\xca\xfe\xba\xbf",
)
_DSYM_CONTENTS = "Contents/Resources/DWARF"
_REMEDY = "give an executable, a library, a debug file or a .dSYM bundle"


class NotABinaryError(InputError):
    """The file is of some other kind, as opposed to being a damaged binary."""


def is_binary(start: bytes) -> bool:
    """Whether a file that begins with these bytes is ELF or Mach-O."""
    # Java class files share the universal magic. Their version stands where the slice count would.
    is_java = start[:4] == b"\xca\xfe\xba\xbe" and int.from_bytes(start[4:8], "big") >= 45
    return start.startswith((elf_headers.MAGIC, *_MACH_O_MAGICS)) and not is_java


def is_dsym(path: str) -> bool:
    return os.path.isdir(os.path.join(path, _DSYM_CONTENTS))


def open_objects(path: str) -> list[ObjectFile]:
    """The binary at `path`: one object, or one for each slice of a universal binary or dSYM."""
    try:
        if is_dsym(path):
            return _open_bundle(path)
        image = _map(path)
        if image[:4] == elf_headers.MAGIC:
            return [ElfFile(path, image)]
        from callsites.objects.macho import open_slices  # lief takes long to import.

        return [*open_slices(path, image)]
    except OSError as error:
        raise unreadable(path, error) from error
    except DamagedDataError as error:
        raise InputError(path, str(error), "copy or build the file again") from error


def _open_bundle(path: str) -> list[ObjectFile]:
    folder = os.path.join(path, _DSYM_CONTENTS)
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    if not names:
        raise InputError(path, "the bundle holds no DWARF file", "run dsymutil again")
    return [part for name in names for part in open_objects(os.path.join(folder, name))]


def _map(path: str) -> mmap.mmap:
    # Paths come from strangers' reports, and merely opening a pipe or a device can block or act.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise NotABinaryError(path, "not a regular file", _REMEDY)
    with open(path, "rb") as file:
        if not is_binary(file.read(8)):
            raise NotABinaryError(path, "not an ELF or Mach-O file", _REMEDY)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
