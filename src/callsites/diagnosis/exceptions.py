"""The C++ exception that a thread was handling, in the layout of the 64-bit Itanium ABI."""

from typing import NamedTuple

from callsites.diagnosis.remains import Remains
from callsites.index.names import signature
from callsites.process.memory import Process
from callsites.process.texts import constant_text, text_at

_CLASSES = (int.from_bytes(b"GNUCC++\0"), int.from_bytes(b"CLNGC++\0"))
_DEPENDENT = 1  # In the class's last byte: it stands for another, as `exception_ptr` throws it.
# From the unwinder's header, which starts with the class.
_TYPE, _NEXT, _HANDLERS, _OBJECT = -80, -48, -40, 32
_TYPE_NAME, _BASE_TYPE, _MESSAGE = 8, 16, 8
_HAVE_MESSAGES = ("std::runtime_error", "std::logic_error")
_MOST_WORDS, _MOST_BASES = 4096, 8


class Thrown(NamedTuple):
    type: str
    message: str | None


def current_exception(remains: Remains, depth: int) -> Thrown | None:
    """It is sought through the pointers that the innermost `depth` frames hold."""
    process = remains.process
    if process.abi.word != 8:
        return None
    headers = {
        pointer + step
        for pointer in _pointers(remains, depth)
        for step in (0, -_TYPE, -_OBJECT)
        if _is_being_handled(process, pointer + step)
    }
    # One that is thrown inside a handler links to the one that was being handled.
    headers -= {(process.number(header + _NEXT) or 0) - _TYPE for header in headers}
    if len(headers) != 1:
        return None
    header = headers.pop()
    if (process.number(header) or 0) & _DEPENDENT:
        is_gnu = process.number(header) == _CLASSES[0] | _DEPENDENT
        header = (process.number(header + _TYPE - (0 if is_gnu else 8)) or 0) - _OBJECT
    types = _type_and_bases(process, process.number(header + _TYPE) or 0)
    if not types:
        return None
    has_message = any(name in _HAVE_MESSAGES for name in types)
    message = process.number(header + _OBJECT + _MESSAGE) if has_message else None
    return Thrown(types[0], text_at(process, message) if message else None)


def _pointers(remains: Remains, depth: int) -> set[int]:
    process, states = remains.process, remains.states[: depth + 1]
    found = {value for state in states for value in state.registers.values()}
    low = remains.stack_pointer or 0
    high = states[-1].registers.get(process.abi.stack_pointer, low) if states else low
    stack = process.read(low, max(0, min(high - low, 8 * _MOST_WORDS)))
    return found | {int.from_bytes(stack[at : at + 8], "little") for at in range(0, len(stack), 8)}


def _is_being_handled(process: Process, header: int) -> bool:
    """`std::terminate` counts as a handler. An exception that is over has none."""
    is_exception = (process.number(header) or 0) & ~_DEPENDENT in _CLASSES
    return is_exception and bool(process.number(header + _HANDLERS, 4))


def _type_and_bases(process: Process, type_info: int) -> list[str]:
    """The names of a type and of its chain of sole bases, as the binaries' constants give them."""
    names: list[str] = []
    while len(names) < _MOST_BASES:
        mangled = constant_text(process, process.number(type_info + _TYPE_NAME) or 0)
        if not mangled:
            break
        names.append(signature(f"_ZTS{mangled.lstrip('*')}").removeprefix("typeinfo name for "))
        type_info = process.number(type_info + _BASE_TYPE) or 0
    return names
