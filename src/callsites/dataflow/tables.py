"""Recognises a term that is an entry of a table, as the target of a switch or a dispatch is."""

from typing import NamedTuple

from callsites.dataflow.terms import (
    Constant,
    Indexed,
    Loaded,
    Low,
    Product,
    Term,
    low,
    split_sum,
)


class Table(NamedTuple):
    """Entry `i` has `bits` at `address + i * stride`, and leads to `origin + entry * scale`."""

    address: int
    stride: int
    bits: int
    is_signed: bool
    length: int | None
    """How many entries the code lets the index reach. None if it does not show that."""
    origin: int | None = None
    """None if the entries are pointers."""
    scale: int = 1


def table_of(term: Term, limits: dict[Term, int]) -> Table | None:
    """`limits` has the largest value of some terms."""
    if not isinstance(term, Indexed):
        table = _entry(term, limits)
        return table if table is not None and table.bits == 64 else None
    table = _entry(term.scaled.term, limits)
    if table is None or not isinstance(term.base, Constant):
        return None
    return table._replace(origin=term.base.value, scale=term.scaled.factor)


def _entry(term: Term, limits: dict[Term, int]) -> Table | None:
    bits, is_signed = 64, False
    while isinstance(term, Low):
        if term.bits < bits:
            bits, is_signed = term.bits, term.is_signed
        term = term.term
    if not isinstance(term, Loaded):
        return None
    element, address = split_sum(term.address)
    if isinstance(element, Indexed) and isinstance(element.base, Constant):
        address += element.base.value
        element = element.scaled
    if not isinstance(element, Product) or element.factor <= 0:
        return None
    most = _largest(element.term, limits)
    length = None if most is None else most + 1
    return Table(
        address, element.factor, min(bits, term.bits), is_signed and bits <= term.bits, length
    )


def _largest(index: Term, limits: dict[Term, int]) -> int | None:
    # Code that checks the low half of an index, and uses all of it, knows that the rest is zero.
    most = limits.get(index, limits.get(low(index, 32)))
    if most is None and isinstance(index, Low) and not index.is_signed:
        return _largest(index.term, limits)
    return most
