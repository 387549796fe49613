"""DWARF expressions, decoded into operations."""

from typing import Final, final

from callsites.dwarf import constants as dw
from callsites.dwarf.descriptions import operation_name
from callsites.dwarf.forms import Encoding
from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor

# By opcode: its operands, how many values it takes from the stack, and how many it leaves.
#   1 2 4 8  unsigned, of that size     b h w q  signed, of 1, 2, 4 or 8 bytes
#   u  ULEB128    s  SLEB128    a  an address    o  an offset
#   B  a block with a ULEB128 length            C  a block with a length of one byte
_PUSHING: Final = {
    0x03: "a", 0x08: "1", 0x09: "b", 0x0A: "2", 0x0B: "h", 0x0C: "4", 0x0D: "w", 0x0E: "8",
    0x0F: "q", 0x10: "u", 0x11: "s", 0x15: "1", 0x90: "u", 0x91: "s", 0x92: "us", 0x97: "",
    0x98: "2", 0x99: "4", 0x9A: "o", 0x9C: "", 0x9E: "B", 0xA0: "os", 0xA1: "u", 0xA2: "u",
    0xA3: "B", 0xA4: "uC", 0xA5: "uu", 0xF2: "os", 0xF3: "B", 0xF4: "uC", 0xF5: "uu", 0xFA: "4",
    0xFB: "u", 0xFC: "u", 0xFD: "o",
}  # fmt: skip
_UNARY: Final = {
    0x06: "", 0x19: "", 0x1F: "", 0x20: "", 0x23: "u", 0x94: "1", 0x9B: "", 0x9F: "", 0xA6: "1u",
    0xA8: "u", 0xA9: "u", 0xE0: "", 0xF6: "1u", 0xF7: "u", 0xF9: "u",
}  # fmt: skip
_BINARY: Final = {0x18: "", 0x95: "1", 0xA7: "1u"} | dict.fromkeys(
    (*range(26, 31), 33, 34, *range(36, 40), *range(41, 47)), ""
)
_SHAPES: Final[dict[int, tuple[str, int, int]]] = {
    **{opcode: (operands, 0, 1) for opcode, operands in _PUSHING.items()},
    **{opcode: (operands, 1, 1) for opcode, operands in _UNARY.items()},
    **{opcode: (operands, 2, 1) for opcode, operands in _BINARY.items()},
    **dict.fromkeys(range(dw.OP_lit0, dw.OP_breg0), ("", 0, 1)),
    **dict.fromkeys(range(dw.OP_breg0, dw.OP_regx), ("s", 0, 1)),
    dw.OP_dup: ("", 1, 2),
    dw.OP_drop: ("", 1, 0),
    dw.OP_over: ("", 2, 3),
    dw.OP_swap: ("", 2, 2),
    dw.OP_rot: ("", 3, 3),
    dw.OP_bra: ("h", 1, 0),
    dw.OP_skip: ("h", 0, 0),
    dw.OP_nop: ("", 0, 0),
    0x93: ("u", 0, 0),  # piece
    0x9D: ("uu", 0, 0),  # bit_piece
    0xF0: ("", 0, 0),  # GNU_uninit
}
_SIGNED_SIZES: Final = {"b": 1, "h": 2, "w": 4, "q": 8}


@final
class Operation:
    def __init__(self, offset: int, opcode: int) -> None:
        self.offset = offset
        self.opcode = opcode
        self.operands: list[int] = []
        self.block = b""
        self.end = offset

    @property
    def register(self) -> int | None:
        """The register that it reads or names."""
        if dw.OP_reg0 <= self.opcode < dw.OP_regx:
            return (self.opcode - dw.OP_reg0) % 32
        if self.opcode in (dw.OP_regx, dw.OP_bregx, dw.OP_regval_type, dw.OP_GNU_regval_type):
            return self.operands[0]
        return None

    @property
    def is_based(self) -> bool:
        """It gives a register's value plus an offset, as opposed to naming the register."""
        return dw.OP_breg0 <= self.opcode < dw.OP_regx or self.opcode == dw.OP_bregx

    @property
    def register_offset(self) -> int:
        return self.operands[-1] if self.is_based else 0

    @property
    def is_entry_value(self) -> bool:
        return self.opcode in (dw.OP_entry_value, dw.OP_GNU_entry_value)


def decode(expression: bytes, encoding: Encoding, big_endian: bool) -> list[Operation]:
    cursor = Cursor(expression, 0, big_endian)
    operations: list[Operation] = []
    while cursor.position < len(expression):
        operation = Operation(cursor.position, cursor.u8())
        if operation.opcode not in _SHAPES:
            raise DamagedDataError(f"operation {operation.opcode:#x} is not known")
        for kind in _SHAPES[operation.opcode][0]:
            if kind in "BC":
                operation.block = cursor.take(cursor.uleb() if kind == "B" else cursor.u8())
            else:
                operation.operands.append(_read_operand(cursor, kind, encoding))
        operation.end = cursor.position
        operations.append(operation)
    return operations


def _read_operand(cursor: Cursor, kind: str, encoding: Encoding) -> int:
    if kind in "us":
        return cursor.uleb() if kind == "u" else cursor.sleb()
    if kind in "ao":
        return cursor.unsigned(encoding.address_size if kind == "a" else encoding.offset_size)
    return (
        cursor.signed(_SIGNED_SIZES[kind]) if kind in _SIGNED_SIZES else cursor.unsigned(int(kind))
    )


def validate(expression: bytes, encoding: Encoding, big_endian: bool) -> None:
    """Raises DamagedDataError unless the expression decodes and can leave a value."""
    operations = decode(expression, encoding, big_endian)
    boundaries = {len(expression), *[operation.offset for operation in operations]}
    depth, is_straight = 0, True
    for operation in operations:
        _, taken, left = _SHAPES[operation.opcode]
        if is_straight and depth < taken:
            raise DamagedDataError(f"{operation_name(operation.opcode)} finds too few values")
        depth += left - taken
        if operation.opcode in (dw.OP_bra, dw.OP_skip):
            is_straight = False
            if operation.end + operation.operands[0] not in boundaries:
                raise DamagedDataError("a branch leads to no operation")
        elif operation.is_entry_value:
            decode(operation.block, encoding, big_endian)
    if is_straight and depth == 0:
        raise DamagedDataError("it gives no value")
