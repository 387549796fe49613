"""Terms, which name a value by where it came from. Two places with one term hold one value.

Terms are tuples, so each has a `kind` or a shape that keeps it from equalling another sort.
"""

from __future__ import annotations

from typing import NamedTuple

from callsites.model.records import make_record


class AtEntry(NamedTuple):
    """What a register held when the function was entered."""

    register: int
    kind: str = "entry"


class Constant(NamedTuple):
    value: int
    is_address: bool = False
    """It is an address in the module's file, and so moves with the module."""


class Sum(NamedTuple):
    term: Term
    offset: int


class Product(NamedTuple):
    term: Term
    factor: int
    kind: str = "product"


class Indexed(NamedTuple):
    """`base + scaled`, as the address of an array's element is."""

    base: Term
    scaled: Product
    kind: str = "indexed"


class Low(NamedTuple):
    """The low bits of a term, extended again."""

    term: Term
    bits: int
    is_signed: bool = False


class Loaded(NamedTuple):
    """What memory held when the instruction `at` read it."""

    address: Term
    bits: int
    at: int
    kind: str = "load"


class Opaque(NamedTuple):
    """What the instruction `at`, or the meeting of paths before it, left in a register."""

    at: int
    register: int
    is_meeting: bool
    choices: frozenset[Constant] | None
    """All that it can be, if those are constants."""


Term = AtEntry | Constant | Sum | Product | Indexed | Low | Loaded | Opaque


def plus(term: Term, offset: int) -> Term:
    if not offset:
        return term
    if isinstance(term, Constant):
        moved: Term = make_record(Constant, (term.value + offset, term.is_address))
        return moved
    if isinstance(term, Sum):
        return plus(term.term, term.offset + offset)
    added: Term = make_record(Sum, (term, offset))
    return added


def split_sum(term: Term) -> tuple[Term, int]:
    return (term.term, term.offset) if isinstance(term, Sum) else (term, 0)


def indexed(base: Term | None, index: Term, scale: int) -> Term:
    """`base + index * scale`"""
    if isinstance(index, Constant) and not index.is_address:
        return plus(Constant(0) if base is None else base, index.value * scale)
    if isinstance(index, Constant) and scale == 1 and base is not None:
        base, index = index, base
    scaled = Product(index, scale)
    if isinstance(index, Product):
        scaled = Product(index.term, index.factor * scale)
    if base is None:
        return scaled
    if base == scaled.term:
        return Product(base, scaled.factor + 1)
    if isinstance(base, Constant) and not base.is_address:
        return plus(scaled, base.value)
    base, offset = split_sum(base)
    return plus(Indexed(base, scaled), offset)


def cut(value: int, bits: int, is_signed: bool) -> int:
    """The low bits of a number, extended to 64."""
    sign = 1 << (bits - 1) if is_signed else 0
    return ((value % (1 << bits) ^ sign) - sign) % (1 << 64)


def low(term: Term, bits: int, is_signed: bool = False) -> Term:
    if bits >= 64:
        return term
    if isinstance(term, Constant) and not term.is_address:
        return Constant(cut(term.value, bits, is_signed))
    if isinstance(term, Loaded) and term.bits <= bits and not is_signed:
        return term
    if isinstance(term, Low) and (term.bits >= bits or not (term.is_signed or is_signed)):
        return Low(term.term, min(bits, term.bits), is_signed)
    part: Term = make_record(Low, (term, bits, is_signed))
    return part


def constants_of(term: Term) -> frozenset[Constant] | None:
    """All that a term can be, if those are constants."""
    if isinstance(term, Constant):
        return frozenset([term])
    if isinstance(term, Opaque):
        return term.choices
    if isinstance(term, Low) and (inner := constants_of(term.term)):
        fit = [each for each in inner if 0 <= each.value < 1 << (term.bits - 1)]
        return inner if len(fit) == len(inner) and not any(c.is_address for c in fit) else None
    return None
