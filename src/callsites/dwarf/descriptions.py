"""The standard's names for DWARF's numbers. pyelftools has them, and takes long to import."""

from collections.abc import Mapping


def _named(table: Mapping[str, object], number: int, kind: str) -> str:
    names = (name for name, value in table.items() if value == number and name.startswith("DW_"))
    return next(names, f"{kind} {number:#x}")


def form_name(form: int) -> str:
    from elftools.dwarf.enums import ENUM_DW_FORM

    return _named(ENUM_DW_FORM, form, "form")


def tag_name(tag: int) -> str:
    from elftools.dwarf.enums import ENUM_DW_TAG

    return _named(ENUM_DW_TAG, tag, "tag")


def attribute_name(attribute: int) -> str:
    from elftools.dwarf.enums import ENUM_DW_AT

    return _named(ENUM_DW_AT, attribute, "attribute")


def operation_name(opcode: int) -> str:
    from elftools.dwarf.dwarf_expr import DW_OP_name2opcode

    return _named(DW_OP_name2opcode, opcode, "operation")
