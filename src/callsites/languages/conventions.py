"""How the code of one language differs from that of C, as data for the core."""

from importlib import import_module
from typing import NamedTuple

from callsites.model.addresses import AddressRange
from callsites.objects.base import ObjectFile

# Each plug-in, and sections that give its modules away. It is imported only for those.
_PLUG_INS = (
    ("go", (".gopclntab", ".note.go.buildid")),
    ("swift", (".swift5_typeref", "swift5_typeref", "__swift5_typeref")),
)


class Conventions(NamedTuple):
    language: str = "c"
    scratch: frozenset[int] = frozenset()
    """Registers that the platform preserves across a call, and this language may not."""
    arguments: tuple[int, ...] | None = None
    """The registers that pass integers, if they are not the platform's."""
    hides_addresses: bool = False
    """Its runtime computes the addresses of functions, and moves between stacks."""
    interrupters: tuple[str, ...] = ()
    """Functions that the runtime enters as if the instruction that it interrupted had called."""
    outermost: tuple[str, ...] = ()
    """Functions that nothing calls, or that change stacks, though their tables say neither."""
    planted: tuple[str, ...] = ()
    """Functions that each new stack is set up to return into, though they made no call."""
    switchers: tuple[str, ...] = ()
    """Functions that call on another stack. Their callee saves their frame pointer first."""
    has_continuations: bool = False
    """A stack may list the functions that wait to go on, by their entries and not by calls."""
    without_code: str | None = None
    """What to tell a user who has given only the debug file."""


USUAL = Conventions()


def conventions_in(file: ObjectFile) -> list[tuple[AddressRange, Conventions]]:
    """The stretches of a module's code that do not follow the usual conventions."""
    mapped = {section.name for section in file.sections}  # A debug file lists them too.
    return [
        import_module(f"callsites.languages.{name}").conventions(file)
        for name, sections in _PLUG_INS
        if any(file.has_section(each) or each in mapped for each in sections)
    ]
