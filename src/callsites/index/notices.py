"""What limits the answers about a module, in words for the user."""

from callsites.index.binary import Binary
from callsites.languages.conventions import conventions_in


def why_no_code(binary: Binary) -> str | None:
    """Why its machine code cannot be read, with any remedy. None if it can."""
    if binary.files.code is None:
        losses = _losses_without_code(binary)
        return "; ".join(["the binary was not found", *losses, "add its folder with -d"])
    return binary.why_undecoded if binary.isa is None else None


def _losses_without_code(binary: Binary) -> list[str]:
    """What the plug-ins for its languages have to say of a debug file alone."""
    languages = binary.unless_damaged("its symbols", lambda: conventions_in(binary.main), None)
    return [each.without_code for _, each in languages or () if each.without_code]


def limitations(name: str, binary: Binary) -> list[str]:
    notices = [f"{damage}; what it describes was left out" for damage in binary.damage]
    if binary.missing_dwarf:
        notices.append(f"{name}: {binary.missing_dwarf}; add its folder with -d")
    if binary.files.code is None:
        notices.append(f"{name}: only its debug file was found; add the binary with -d")
        notices += _losses_without_code(binary)
    elif binary.isa is None:
        notices.append(f"{name}: {why_no_code(binary)}, so only DWARF is used")
    return notices
