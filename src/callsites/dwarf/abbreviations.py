"""Abbreviation tables, each abbreviation turned into a short plan for stepping over its entries.

A plan is a run of integers: a header, then steps. A step holds a count of fixed bytes to skip,
and the variable-length value that follows them. Most entries take a single step.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from callsites.dwarf import constants as dw
from callsites.dwarf import forms
from callsites.model import limits
from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor

# What an entry is to us. A plan's header is `role << 1 | has_children`.
IGNORED: Final = 0
FUNCTION: Final = 1
FUNCTION_WITHOUT_CODE: Final = 2
INLINED_CALL: Final = 3
CALL_SITE: Final = 4
PARAMETER: Final = 5

# A step is `fixed_bytes << STEP_BITS | -storage`, where no storage ends the plan.
# The step for forms.OTHER is followed by the form.
STEP_BITS: Final = 3
STEP_MASK: Final = 7

_STANDARD_ATTRIBUTES: Final = 0x90


@final
class Shape:
    """One abbreviation in full, which all its entries share."""

    def __init__(self, cursor: Cursor) -> None:
        self.tag = cursor.uleb()
        self.has_children = cursor.u8() != 0
        self.names: list[int] = []
        self.forms: list[int] = []
        self.constants: list[int] = []
        positions = bytearray(_STANDARD_ATTRIBUTES)
        while True:
            name, form = cursor.uleb(), cursor.uleb()
            if name == 0 and form == 0:
                break
            if len(self.names) == 255:
                raise DamagedDataError("an abbreviation has more attributes than there are")
            self.names.append(name)
            self.forms.append(form)
            self.constants.append(cursor.sleb() if form == dw.FORM_implicit_const else 0)
            if name < _STANDARD_ATTRIBUTES and not positions[name]:
                positions[name] = len(self.names)
        self.positions = bytes(positions)
        """By standard attribute: one more than its index, or zero."""


@final
class Abbreviations:
    """Flat columns, because a large program has millions of abbreviations."""

    def __init__(self, data: bytes, encoding: forms.Encoding, offset: int = 0) -> None:
        self.data = data
        self.plans = vec[i64]([0])
        self.plan_starts = vec[i64]([0])
        """By code: where its plan is. Zero for a code that the table does not define."""
        self.offsets = vec[i64]([0])
        """By code: where its tag is in `data`."""
        self.is_whole = False
        """`data` did not run out before the table's end."""
        self.with_completeness_flag: set[int] = set()
        self._shapes: dict[int, Shape] = {}
        cursor = Cursor(data, offset, False)
        while cursor.position < len(data):
            code = cursor.uleb()
            if code == 0:
                self.is_whole = True
                if not offset:  # Otherwise the bytes are shared with the tables before.
                    self.data = data[: cursor.position]
                break
            if code > limits.ABBREVIATION_CODE:
                raise DamagedDataError(f"abbreviation code {code:,} is over the limit")
            while len(self.offsets) <= code:
                self.offsets = append(self.offsets, 0)
                self.plan_starts = append(self.plan_starts, 0)
            self.offsets[code] = cursor.position
            self.plan_starts[code] = len(self.plans)
            self._add_plan(code, cursor, encoding)

    def _add_plan(self, code: int, cursor: Cursor, encoding: forms.Encoding) -> None:
        tag = cursor.uleb()
        has_children = 1 if cursor.u8() else 0
        header = len(self.plans)
        plans = append(self.plans, 0)
        fixed_bytes: i64 = 0
        has_code = is_declaration = has_completeness_flag = False
        while True:
            name, form = cursor.uleb(), cursor.uleb()
            if name == 0 and form == 0:
                break
            if form == dw.FORM_implicit_const:
                cursor.uleb()
            if tag == dw.TAG_subprogram:
                has_code = has_code or name in (dw.AT_low_pc, dw.AT_ranges)
                is_declaration = is_declaration or name == dw.AT_declaration
                has_completeness_flag = has_completeness_flag or is_completeness_flag(name)
            storage = encoding.storage(form)
            if storage >= 0:
                fixed_bytes += storage
                continue
            plans = append(plans, fixed_bytes << STEP_BITS | -storage)
            fixed_bytes = 0
            if storage == forms.OTHER:
                plans = append(plans, form & 0xFFFF)
        plans = append(plans, fixed_bytes << STEP_BITS)
        role = _role(tag, has_code, is_declaration and not has_completeness_flag)
        plans[header] = role << 1 | has_children
        self.plans = plans
        if has_completeness_flag:
            self.with_completeness_flag.add(code)

    def shape(self, code: int) -> Shape:
        shape = self._shapes.get(code)
        if shape is None:
            if (
                code > limits.ABBREVIATION_CODE
                or code >= len(self.offsets)
                or self.offsets[code] == 0
            ):
                raise DamagedDataError(f"abbreviation {code} is not defined")
            shape = self._shapes[code] = Shape(Cursor(self.data, self.offsets[code], False))
        return shape


def is_completeness_flag(name: int) -> bool:
    return (
        dw.AT_call_all_calls <= name <= dw.AT_call_all_tail_calls
        or dw.AT_GNU_all_tail_call_sites <= name <= dw.AT_GNU_all_source_call_sites
    )


def _role(tag: int, has_code: bool, is_plain_declaration: bool) -> int:
    if tag == dw.TAG_subprogram:
        if has_code:
            return FUNCTION
        return IGNORED if is_plain_declaration else FUNCTION_WITHOUT_CODE
    if tag == dw.TAG_inlined_subroutine:
        return INLINED_CALL
    if tag in (dw.TAG_call_site, dw.TAG_GNU_call_site):
        return CALL_SITE
    if tag in (dw.TAG_call_site_parameter, dw.TAG_GNU_call_site_parameter):
        return PARAMETER
    return IGNORED
