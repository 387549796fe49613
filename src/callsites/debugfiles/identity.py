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


def _from_hex(text: str | None) -> bytes:
    digits = (text or "").replace("-", "")
    try:
        return bytes.fromhex(digits[: len(digits) & ~1])
    except ValueError:
        return digits.encode(errors="replace")  # No file has such an id, so none is used.


def _swap_guid(guid: bytes) -> bytes:
    return guid[3::-1] + guid[5:3:-1] + guid[7:5:-1] + guid[8:]


def debug_id_of(file: ObjectFile) -> bytes:
    """The id that Breakpad and Sentry derive: 16 bytes, on ELF read as a little-endian GUID."""
    if file.format != "elf":
        return file.build_id
    guid = file.build_id[:_GUID_BYTES].ljust(_GUID_BYTES, b"\0")
    if not file.build_id:
        text = next((s for s in file.sections if s.name == ".text"), None)
        page = file.read(text.address, _HASHED_TEXT_BYTES) if text else b""
        folded = 0
        for start in range(0, len(page), _GUID_BYTES):
            folded ^= int.from_bytes(page[start : start + _GUID_BYTES], "little")
        guid = folded.to_bytes(_GUID_BYTES, "little")
    return guid if file.big_endian else _swap_guid(guid)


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
            # Minidump writers pad or cut an ELF build id to the 16 bytes of a GUID.
            as_guid = file.build_id[:_GUID_BYTES].ljust(_GUID_BYTES, b"\0")
            matches = self.build_id in (file.build_id, as_guid)
        elif self.debug_id:
            matches = self.debug_id == debug_id_of(file)
        else:
            return None if self.arch in ("", file.arch) else f"it is for {file.arch}"
        if matches:
            return None
        return f"its build id is {file.build_id.hex()}" if file.build_id else "it has no build id"
