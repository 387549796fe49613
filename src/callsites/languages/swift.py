"""Swift, whose calls pass self, errors and async contexts in registers that C preserves."""

from callsites.languages.conventions import Conventions
from callsites.model.addresses import ADDRESS_SPACE_END, AddressRange
from callsites.objects.base import ObjectFile

_SPECIAL = {"x86_64": (12, 13, 14), "arm64": (20, 21, 22)}


def conventions(file: ObjectFile) -> tuple[AddressRange, Conventions]:
    scratch = frozenset(_SPECIAL.get(file.arch, ()))
    return (0, ADDRESS_SPACE_END), Conventions("swift", scratch)
