"""From a path to the binaries in it."""

import contextlib
import os
import stat
from collections.abc import Callable
from importlib import import_module

from callsites.model.errors import DamagedDataError, InputError, unreadable
from callsites.model.image import Image
from callsites.objects import archives, elf_headers, zips
from callsites.objects.base import ObjectFile
from callsites.objects.compression import inflate_file
from callsites.objects.disk import Stamp, current_stamp, file_image, stamp_of
from callsites.objects.elf import ElfFile

_MACH_O_MAGICS = (
    b"\xcf\xfa\xed\xfe",
    b"\xce\xfa\xed\xfe",
    b"\xca\xfe\xba\xbe",
    b"\xca\xfe\xba\xbf",
)
_ARCHIVE_MAGICS = (archives.MAGIC, archives.THIN_MAGIC)
# Containers that a plug-in reads, by how they start. Its module has a function `read_objects`.
_PLUG_INS = dict.fromkeys((b"MZ\x90\x00", b"MZ\x00\x00", b"MZx\x00"), "callsites.readytorun.image")
# The same for kinds of ELF file, by the sections that they have: a kernel's module, and its image.
_ELF_PLUG_INS: dict[tuple[str, ...], str] = dict.fromkeys(
    [(".gnu.linkonce.this_module",), (".init.text", "__param")], "callsites.kernel.files"
)
_MAGICS = (elf_headers.MAGIC, *_MACH_O_MAGICS, *_ARCHIVE_MAGICS, *_PLUG_INS)
_PACKED_MODULES = (".ko.xz", ".ko.zst", ".ko.gz")
_DSYM_CONTENTS = "Contents/Resources/DWARF"
_UNREAD_FORMATS = {
    b"MODULE ": "a Breakpad symbol file",
    b"Microsoft C/C++ ": "a PDB file",
    b"BSJB": "a portable PDB file",
}
_HEAD_BYTES = 16
_REMEDY = "give an executable, a library, a debug file or a .dSYM bundle"


class NotABinaryError(InputError):
    """The file is of some other kind, as opposed to being a damaged binary."""


class UnreadFormatError(NotABinaryError):
    """The file holds code or symbols, in a format that we do not read."""


def unread_format(path: str, kind: str) -> UnreadFormatError:
    cause = f"it is {kind}, which callsites does not read"
    return UnreadFormatError(path, cause, "give an ELF or Mach-O binary, or its DWARF debug file")


Keeper = Callable[[Stamp, Callable[[], bytes]], Image]
"""Given a file's stamp and a way to inflate it, gives its bytes, perhaps from an earlier time."""


def is_binary(start: bytes) -> bool:
    """Whether a file that begins with these bytes is of a kind that we read."""
    # Java class files share the universal magic. Their version stands where the slice count would.
    is_java = start[:4] == b"\xca\xfe\xba\xbe" and int.from_bytes(start[4:8], "big") >= 45
    return start.startswith(_MAGICS) and not is_java


def is_dsym(path: str) -> bool:
    return os.path.isdir(os.path.join(path, _DSYM_CONTENTS))


def open_objects(path: str, keeper: Keeper | None = None) -> list[ObjectFile]:
    """The binary at `path`: one object, or one for each slice of a universal binary or dSYM."""
    try:
        if is_dsym(path):
            return _open_bundle(path)
        if member := zips.member_at(path):
            return _open_member(path, member, keeper)
        status = os.stat(path)
        image = binary_image(path, status)
        files = _open_image(
            path, inflate_file(image[:]) if path.endswith(_PACKED_MODULES) else image
        )
        for file in files:
            file.stamp = stamp_of(status)
            if file.member is None:
                file.modified = int(status.st_mtime)
        return files
    except OSError as error:
        raise unreadable(path, error) from error
    except DamagedDataError as error:
        raise InputError(path, str(error), "copy or build the file again") from error


def _open_member(path: str, member: zips.ZipMember, keeper: Keeper | None) -> list[ObjectFile]:
    head, stamp = member.head(_HEAD_BYTES), current_stamp(path)
    # A thin archive names files on disk, which one from a stranger's zip must not lead us to.
    if not is_binary(head) or head.startswith(archives.THIN_MAGIC):
        raise _refusal(path, head)
    image = keeper(stamp, member.inflated) if keeper and member.is_deflated else member.image()
    files = _open_image(path, image)
    for file in files:
        file.stamp = stamp
    return files


def _refusal(path: str, head: bytes) -> InputError:
    """The error for a file that starts as no binary does."""
    for magic, kind in _UNREAD_FORMATS.items():
        if head.startswith(magic):
            return unread_format(path, kind)
    if head.startswith(zips.MAGIC):
        error = zips.refusal(path) if path.endswith(zips.SUFFIXES) else None
        return error or NotABinaryError(path, "it is a zip archive", "give it with -d")
    return NotABinaryError(path, "not an ELF or Mach-O file", _REMEDY)


def _open_image(path: str, image: Image) -> list[ObjectFile]:
    if image[:8] in _ARCHIVE_MAGICS:
        return _open_archive(path, image)
    if image[:2] == b"MZ" and image[0x202:0x206] == b"HdrS":  # Linux's x86 boot header.
        cause = "it is a kernel's boot image, which has no symbols"
        raise UnreadFormatError(path, cause, "give vmlinux, from the kernel's debug package")
    if plug_in := _PLUG_INS.get(image[:4]):
        return _read_by(plug_in, path, image)
    if image[:4] != elf_headers.MAGIC:
        from callsites.objects.macho import MachOFile, slices_of

        return [
            file
            for start, end in slices_of(image)
            for file in (
                _open_archive(path, image[start:end])
                if image[start : start + 8] == archives.MAGIC
                else [MachOFile(path, image, start, end - start)]
            )
        ]
    if image[16:18] in (bytes([elf_headers.ET_CORE, 0]), bytes([0, elf_headers.ET_CORE])):
        raise NotABinaryError(path, "it is a core dump", "give it to `callsites backtrace`")
    file = ElfFile(path, image)
    names = {section.name for section in file.sections}
    if plug_in := next((each for marks, each in _ELF_PLUG_INS.items() if names >= {*marks}), None):
        return _read_by(plug_in, path, image)
    if file.is_relocatable and not file.has_section(".debug_cu_index") and file.sections:
        from callsites.objects.elf_object import ElfObject

        return [ElfObject(path, image)]
    return [file]


def _read_by(plug_in: str, path: str, image: Image) -> list[ObjectFile]:
    files: list[ObjectFile] = import_module(plug_in).read_objects(path, image)
    return files


def _open_archive(path: str, image: Image) -> list[ObjectFile]:
    files = []
    for name, modified, data in archives.members(image):
        if name == "debian-binary":
            raise NotABinaryError(path, "it is a Debian package", "unpack it with `dpkg -x`")
        if data is None:
            member = os.path.join(os.path.dirname(path), name)
            data = binary_image(member, os.stat(member))[:]
        if data.startswith((elf_headers.MAGIC, *_MACH_O_MAGICS[:2])):
            files += _open_image(path, data)
            files[-1].member, files[-1].modified = name, modified
    if not files:
        raise NotABinaryError(path, "the archive holds no machine code", "build it without -flto")
    return files


def _open_bundle(path: str) -> list[ObjectFile]:
    folder = os.path.join(path, _DSYM_CONTENTS)
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    # dsymutil names its file as the bundle, less the extensions. Any other may be a stray.
    own = [
        name for name in names if os.path.basename(os.path.normpath(path)).startswith(name + ".")
    ]
    slices: dict[tuple[bytes | str, str], ObjectFile] = {}
    failures: list[InputError] = []
    for name in dict.fromkeys([*own, *names]):
        try:
            for file in open_objects(os.path.join(folder, name)):
                slices.setdefault((file.build_id or name, file.slice_name), file)
        except InputError as error:
            if name in own:
                raise
            failures.append(error)
    if not slices:
        none = InputError(path, "the bundle holds no DWARF file", "run dsymutil again")
        raise failures[0] if failures else none
    return list(slices.values())


def binary_image(path: str, status: os.stat_result) -> Image:
    # Paths come from strangers' reports, and merely opening a pipe or a device can block or act.
    if not stat.S_ISREG(status.st_mode):
        raise NotABinaryError(path, "not a regular file", _REMEDY)
    image = file_image(path, status)
    if not is_binary(image[:8]) and not (len(image) and path.endswith(_PACKED_MODULES)):
        raise _refusal(path, image[:_HEAD_BYTES])
    return image


def binary_stamp(path: str) -> Stamp:
    """What changes when the binary at `path` does, be that a file or a bundle."""
    folder = f"{path}/{_DSYM_CONTENTS}"
    if not path.endswith(".dSYM") or not os.access(folder + "/", os.R_OK):
        return current_stamp(path)
    with contextlib.suppress(OSError):
        names = sorted(os.listdir(folder))
        return tuple(number for name in names for number in current_stamp(f"{folder}/{name}"))
    return ()
