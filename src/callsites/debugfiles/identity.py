"""Whether a file is the build that a report means."""

from typing import NamedTuple

from callsites.model.report import Module
from callsites.objects.base import ObjectFile

_ARCH_ALIASES = {
    "amd64": "x86_64",
    "x86-64": "x86_64",
    "x86_64h": "x86_64",
    "i386": "x86",
    "i686": "x86",
    "armv7": "arm",
    "s390x": "s390",
    "aarch64": "arm64",
    "arm64e": "arm64",
    "arm64v8": "arm64",
}
_GUID_BYTES = 16
_HASHED_TEXT_BYTES = 4096


def canonical_arch(name: str) -> str:
    return _ARCH_ALIASES.get(name.lower(), name.lower())


def slices_named(files: list[ObjectFile], arch: str | None) -> list[ObjectFile]:
    """The slices for an architecture. A variant of it serves only if none is for that very one."""
    if arch is None:
        return files
    related = [file for file in files if file.arch == canonical_arch(arch)]
    exact = [file for file in related if file.variant == arch.lower()]
    return exact or [file for file in related if file.variant is None] or related


def _from_hex(text: str | None) -> bytes:
    digits = (text or "").replace("-", "")
    try:
        return bytes.fromhex(digits[: len(digits) & ~1])
    except ValueError:
        return digits.encode(errors="replace")  # No file has such an id, so none is used.


def _swap_guid(guid: bytes) -> bytes:
    return guid[3::-1] + guid[5:3:-1] + guid[7:5:-1] + guid[8:]


def _hash_of_code(file: ObjectFile, reads_past_end: bool) -> bytes:
    """What stands in for a build id that a file lacks: the start of `.text`, folded to 16 bytes.

    Breakpad reads on past a short section to a multiple of 16 bytes, and Sentry does not.
    """
    text = next((s for s in file.sections if s.name == ".text"), None)
    folded = 0
    if text is not None and text.offset is not None:
        size = min(text.size, _HASHED_TEXT_BYTES)
        if reads_past_end:
            size += -size % _GUID_BYTES
        page = file.image[text.offset : text.offset + size]
        for start in range(0, len(page), _GUID_BYTES):
            folded ^= int.from_bytes(page[start : start + _GUID_BYTES], "little")
    return folded.to_bytes(_GUID_BYTES, "little")


def _guids(file: ObjectFile) -> list[bytes]:
    """The 16 bytes that Sentry or a minidump writer may give as a file's id."""
    if file.build_id or file.format != "elf":
        return [file.build_id[:_GUID_BYTES].ljust(_GUID_BYTES, b"\0")]
    return [_hash_of_code(file, reads_past_end) for reads_past_end in (False, True)]


def _as_debug_id(guid: bytes, file: ObjectFile) -> bytes:
    return _swap_guid(guid) if file.format == "elf" and not file.big_endian else guid


def elf_debug_id(build_id: bytes, big_endian: bool) -> bytes:
    guid = build_id[:_GUID_BYTES].ljust(_GUID_BYTES, b"\0")
    return guid if big_endian else _swap_guid(guid)


def debug_id_of(file: ObjectFile) -> bytes:
    """The id that Breakpad and Sentry derive: 16 bytes, on ELF read as a little-endian GUID."""
    return _as_debug_id(_guids(file)[0], file) if file.format == "elf" else file.build_id


class Identity(NamedTuple):
    """What is known of the build wanted. An empty field matches anything."""

    build_id: bytes = b""
    debug_id: bytes = b""
    arch: str = ""

    @staticmethod
    def of_module(module: Module) -> "Identity":
        build_id = _from_hex(module.build_id)
        debug_id = b"" if build_id else _from_hex(module.debug_id)[:_GUID_BYTES]
        return Identity(
            build_id, debug_id if any(debug_id) else b"", canonical_arch(module.arch or "")
        )

    @property
    def has_id(self) -> bool:
        return bool(self.build_id or self.debug_id)

    @property
    def build_id_prefix(self) -> bytes:
        """As much of an ELF build id as is known."""
        return self.build_id or _swap_guid(self.debug_id).rstrip(b"\0")

    def mismatch(self, file: ObjectFile) -> str | None:
        """Why `file` is another build, or None if it may be this one."""
        if self.build_id:
            matches = self.build_id == file.build_id or self.build_id in _guids(file)
        elif self.debug_id:
            matches = any(self.debug_id == _as_debug_id(guid, file) for guid in _guids(file))
        else:
            return None if self.arch in ("", file.arch) else f"it is for {file.arch}"
        if matches:
            return None
        return f"its build id is {file.build_id.hex()}" if file.build_id else "it has no build id"
