"""x86-64 instruction lengths and branches, from the opcode maps of the Intel and AMD manuals."""

from typing import Final

from librt.strings import read_i8, read_i32_le, read_i64_le
from librt.vecs import append, vec
from mypy_extensions import i64

from callsites.isa.scan import CALLS, NO_REGISTER, RUNS_ON, STOPS, Branch, Mentions, Operand, Scan

# What follows each opcode:
#   .  nothing      m  ModRM            B  ModRM, imm8     Z  ModRM, imm16/32
#   b  imm8         w  imm16            z  imm16/32        v  imm16/32/64
#   j  rel8         d  rel32            a  an address      e  imm16, imm8
#   g  ModRM, and an immediate if it is TEST               x  not an instruction
#   p  it is a legacy prefix            r  it is REX       >  it selects another map
_ONE_BYTE_MAP: Final = (
    b"mmmmbzxxmmmmbzx>"
    b"mmmmbzxxmmmmbzxx"
    b"mmmmbzpxmmmmbzpx"
    b"mmmmbzpxmmmmbzpx"
    b"rrrrrrrrrrrrrrrr"
    b"................"
    b"xx>mppppzZbB...."
    b"jjjjjjjjjjjjjjjj"
    b"BZxBmmmmmmmmmmm>"
    b"..........x....."
    b"aaaa....bz......"
    b"bbbbbbbbvvvvvvvv"
    b"BBw.>>BZe.w..bx."
    b"mmmmx>x.mmmmmmmm"
    b"jjjjbbbbddxj...."
    b"p.pp..gg......mm"
)
# In 32-bit mode the REX prefixes are inc and dec. Of what else it adds, compilers use none.
_LEGACY_MAP: Final = (
    _ONE_BYTE_MAP[:0x40] + b"." * 0x22 + _ONE_BYTE_MAP[0x62:0xD5] + b"x" + _ONE_BYTE_MAP[0xD6:]
)
_TWO_BYTE_MAP: Final = (
    b"mmmmx.....x.xm.B"
    b"mmmmmmmmmmmmmmmm"
    b"mmmmxxxxmmmmmmmm"
    b"......x.>x>xxxxx"
    b"mmmmmmmmmmmmmmmm"
    b"mmmmmmmmmmmmmmmm"
    b"mmmmmmmmmmmmmmmm"
    b"BBBBmmm.mmmmmmmm"
    b"dddddddddddddddd"
    b"mmmmmmmmmmmmmmmm"
    b"...mBmmm...mBmmm"
    b"mmmmmmmmmmBmmmmm"
    b"mmBmBBBm........"
    b"mmmmmmmmmmmmmmmm"
    b"mmmmmmmmmmmmmmmm"
    b"mmmmmmmmmmmmmmmm"
)
_NOTHING: Final = 0x2E
_MODRM: Final = 0x6D
_MODRM_IMM8: Final = 0x42
_MODRM_IMMZ: Final = 0x5A
_IMM8: Final = 0x62
_IMM16: Final = 0x77
_IMMZ: Final = 0x7A
_IMMV: Final = 0x76
_REL8: Final = 0x6A
_REL32: Final = 0x64
_ADDRESS: Final = 0x61
_ENTER: Final = 0x65
_TEST_GROUP: Final = 0x67
_INVALID: Final = 0x78
_PREFIX: Final = 0x70
_REX: Final = 0x72
_ESCAPE: Final = 0x3E

# Opcodes outside the one-byte map are numbered from here, so that one comparison names any.
_TWO_BYTE: Final = 0x100
_VECTOR: Final = 0x200

_REX_W: Final = 8
_DWARF_NUMBERS: Final = bytes([0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15])
_LEGACY_NUMBERS: Final = bytes(range(16))
# The last opcode bytes of the usual instructions that only read an integer from their operand.
_READS: Final = b"\x03\x0b\x23\x2b\x33\x38\x39\x3a\x3b\x63\x85\x8a\x8b\xaf\xb6\xb7\xbe\xbf\xf6"
# With -fsanitize=function, clang 14 starts a function by a jump over data about its type.
_SIGNATURE: Final = b"\xeb\x06v2"
_SIGNATURE_BYTES: Final = 8
_LONGEST: Final = 15
_SLACK: Final = b"\0" * 32  # Lets the loop read a whole instruction before it checks the end.


def scan(code: bytes, address: int, is_legacy: bool = False) -> Scan:
    """`is_legacy` selects 32-bit mode."""
    result = Scan()
    size: i64 = len(code)
    code += _SLACK
    one_byte_map = _LEGACY_MAP if is_legacy else _ONE_BYTE_MAP
    starts = vec[i64](capacity=size // 3 + 1)
    ending = result.ending
    stored_return_address = False
    position: i64 = 0
    if size > _SIGNATURE_BYTES and code.startswith(_SIGNATURE):
        starts = append(starts, 0)
        position = _SIGNATURE_BYTES
        result.labels = append(result.labels, position)
        result.label_sources = append(result.label_sources, 0)
    while position < size:
        start = position
        if code[start] == 0 and ending != RUNS_ON and code[start + 1] == 0:
            while position < size and code[position] == 0:  # mold pads with zeros.
                position += 1
            continue
        rex: i64 = 0
        narrow = short_address = repeated = segmented = False
        opcode = i64(code[position])
        shape = i64(one_byte_map[opcode])
        while (shape in (_PREFIX, _REX)) and position - start < _LONGEST:
            rex = opcode if shape == _REX else 0
            narrow = narrow or opcode == 0x66
            short_address = short_address or opcode == 0x67
            repeated = repeated or opcode == 0xF2
            segmented = segmented or opcode in (0x64, 0x65)
            position += 1
            opcode = i64(code[position])
            shape = i64(one_byte_map[opcode])
        position += 1
        escaped = shape == _ESCAPE
        if escaped:
            if opcode == 0xD5:
                rex = i64(code[position])
            opcode, shape, position = _escaped_opcode(code, position, opcode)
        wide: i64 = 2 if narrow and not rex & _REX_W else 4

        modrm_at = position
        modrm: i64 = 0
        displacement_at: i64 = 0
        if shape in (_MODRM, _MODRM_IMM8, _MODRM_IMMZ, _TEST_GROUP):
            modrm = i64(code[position])
            position += 1
            mode, base = modrm >> 6, modrm & 7
            if mode != 3:
                if base == 4:
                    base = i64(code[position]) & 7
                    position += 1
                elif mode == 0 and base == 5:
                    displacement_at = position
                position += 1 if mode == 1 else 4 if mode == 2 or base == 5 else 0
        extension = modrm >> 3 & 7

        operand_at = position
        if shape in (_MODRM, _NOTHING):
            if opcode == _TWO_BYTE + 0x78 and (narrow or repeated):  # extrq, insertq
                position += 2
        elif shape in (_IMM8, _MODRM_IMM8, _REL8):
            position += 1
        elif shape == _REL32:
            position += 4
        elif shape in (_IMMZ, _MODRM_IMMZ, _IMMV):
            position += 8 if shape == _IMMV and rex & _REX_W else wide
        elif shape == _TEST_GROUP:
            position += 0 if extension > 1 else wide if opcode & 1 else 1
        elif shape in (_IMM16, _ENTER):
            position += 2 if shape == _IMM16 else 3
        elif shape == _ADDRESS:
            position += 4 if short_address or is_legacy else 8
        else:
            position = size + 1
        # 16-bit addresses have another layout. A linker also pads a call with their prefix.
        if is_legacy and short_address and shape != _REL32:
            position = size + 1
        if position > size or position - start > _LONGEST or (opcode == 0xFF and extension == 7):
            result.undecoded = address + int(start)
            break
        starts = append(starts, start)
        if opcode == _TWO_BYTE + 0x1F or (opcode == 0x90 and not rex & 1):
            continue

        is_trap = opcode in (0xCC, 0xF4, _TWO_BYTE + 0x0B, _TWO_BYTE + 0xB9)
        if ending == STOPS and not is_trap:
            result.resumptions = append(result.resumptions, start)
        ending = RUNS_ON
        if shape in (_REL8, _REL32):
            if shape == _REL8:
                target = position + i64(read_i8(code, operand_at))
            else:
                target = position + i64(read_i32_le(code, operand_at))
            if opcode == 0xE8 or not 0 < target < size:
                branch = _add(result, address, start, position, opcode == 0xE8)
                branch.target = address + int(target)
                if opcode == 0xE9 and len(starts) > 1 and code[starts[-2] : start] == b"\x90":
                    branch.lead -= 1  # mold relaxes a jump through the GOT to these two.
                branch.is_conditional = opcode not in (0xE8, 0xE9, 0xEB)
            else:
                result.labels = append(result.labels, target)
                result.label_sources = append(result.label_sources, start)
            ending = CALLS if opcode == 0xE8 else STOPS if opcode in (0xE9, 0xEB) else RUNS_ON
        elif opcode == 0xFF and 2 <= extension <= 5:
            branch = _add(result, address, start, position, extension <= 3)
            if displacement_at and is_legacy:
                branch.slot = None if segmented else int(read_i32_le(code, displacement_at)) % 2**32
            elif displacement_at:
                branch.slot = address + int(position + i64(read_i32_le(code, displacement_at)))
            elif not (segmented or short_address or extension & 1 or escaped):
                branch.operand = _operand(code, modrm_at, rex, is_legacy)
            ending = CALLS if extension <= 3 else STOPS
        elif opcode in (0xC3, 0xC2, 0xCB, 0xCA, 0xCF):
            ending = STOPS
            if stored_return_address:
                _add(result, address, start, position, False).is_disguised_as_return = True
        elif is_trap:
            ending = STOPS
        # A retpoline or a context switch pushes its target or stores it at (%rsp), then returns.
        # The switch may clear %eax in between.
        stored_return_address = (
            0x50 <= opcode <= 0x57
            or opcode == 0x68
            or (opcode == 0xFF and extension == 6)
            or (opcode == 0x89 and modrm & 0xC7 == 4 and code[operand_at - 1] == 0x24)
            or (opcode == 0x31 and stored_return_address)
        )
    result.starts = starts
    result.ending = ending
    return result


def _add(result: Scan, address: int, start: i64, end: i64, is_call: bool) -> Branch:
    branch = Branch(address + int(start), address + int(end), is_call, None)
    result.branches.append(branch)
    return branch


def _operand(code: bytes, at: i64, rex: i64, is_legacy: bool) -> Operand:
    numbers = _LEGACY_NUMBERS if is_legacy else _DWARF_NUMBERS
    mode, base = i64(code[at]) >> 6, i64(code[at]) & 7
    index, scale = i64(4), i64(0)
    if mode != 3 and base == 4:
        at += 1
        sib = i64(code[at])
        scale, index, base = sib >> 6, (sib >> 3 & 7) | (rex & 2) << 2, sib & 7
    has_base = mode != 0 or base != 5
    operand = Operand(numbers[base | (rex & 1) << 3] if has_base else NO_REGISTER, mode != 3)
    if index != 4:
        operand.index, operand.scale = numbers[index], 1 << int(scale)
    if mode == 1:
        operand.displacement = int(read_i8(code, at + 1))
    elif mode == 2 or not has_base:
        operand.displacement = int(read_i32_le(code, at + 1))
    return operand


def _escaped_opcode(code: bytes, position: i64, escape: i64) -> tuple[i64, i64, i64]:
    """The opcode that follows an escape byte, its shape, and the position after it."""
    first = i64(code[position])
    if escape == 0x0F:
        if first in (0x38, 0x3A):
            return _VECTOR, _MODRM if first == 0x38 else _MODRM_IMM8, position + 2
        return _TWO_BYTE + first, i64(_TWO_BYTE_MAP[first]), position + 1
    if escape == 0xD5:  # APX's REX2
        opcode = i64(code[position + 1])
        if first & 0x80:
            return _TWO_BYTE + opcode, i64(_TWO_BYTE_MAP[opcode]), position + 2
        is_jmpabs = opcode == 0xA1
        return opcode, _INVALID if is_jmpabs else i64(_ONE_BYTE_MAP[opcode]), position + 2
    if escape == 0x8F and first & 0x1F < 8:  # POP, not AMD's XOP
        return escape, _MODRM, position
    payload: i64 = 1 if escape == 0xC5 else 3 if escape == 0x62 else 2
    opcode_map: i64 = 1 if escape == 0xC5 else first & 7 if escape == 0x62 else first & 0x1F
    opcode = i64(code[position + payload])
    return _VECTOR + opcode, _vector_shape(opcode_map, opcode), position + payload + 1


def _vector_shape(opcode_map: i64, opcode: i64) -> i64:
    if opcode_map == 1:
        shape = i64(_TWO_BYTE_MAP[opcode])
        return shape if shape == _MODRM_IMM8 or opcode == 0x77 else _MODRM
    if opcode_map in (2, 5, 6, 9):
        return _MODRM
    if opcode_map in (3, 8):
        return _MODRM_IMM8
    if opcode_map in (7, 10):
        return _MODRM_IMMZ
    # Map 4 holds APX's forms of the integer instructions. Few take an immediate, but its size
    # depends on fields that this scanner does not read.
    if opcode_map != 4 or opcode in (0x69, 0x81, 0xF7):
        return _INVALID
    if opcode == 0xF6:
        return _TEST_GROUP
    return _MODRM_IMM8 if opcode in (0x24, 0x2C, 0x6B, 0x80, 0x83, 0xC0, 0xC1) else _MODRM


def find_mentions(found: Mentions, code: bytes, base: int, start: int, end: int) -> None:
    """Note what `code[start:end]` would name, were any of its bytes the start of an instruction.

    That needs no decoding, and so is fast, and no data among the code can lead it astray. Jumps
    by a single byte would match too often; see SHORT_JUMP_REACH. `base` counts from `found.low`.
    """
    origin: i64 = base
    first: i64 = start
    last: i64 = end
    size: i64 = len(code)
    low_half: i64 = found.low & 0xFFFFFFFF
    span: i64 = found.size if found.is_fixed else 0
    data_half = low_half + found.data_start
    data_span: i64 = found.data_end - found.data_start if found.is_fixed else 0
    at = first
    stop = min(last, size - 4)
    while at < stop:
        opcode = i64(code[at])
        at += 1
        operand = i64(read_i32_le(code, at))
        source = origin + at - 1
        if (operand - low_half) & 0xFFFFFFFF < span:
            if opcode & 0xF8 == 0xB8 or code[at - 2] == 0xC7:  # mov
                found.add_pointer(source, (operand - low_half) & 0xFFFFFFFF)
            else:
                found.add_guess(source, (operand - low_half) & 0xFFFFFFFF)
        elif (operand - data_half) & 0xFFFFFFFF < data_span:
            found.add_data_address((operand & 0xFFFFFFFF) - low_half)
        if opcode == 0xE8:
            found.add_call(source, source + 5 + operand)
        elif opcode == 0xE9 or (opcode & 0xF0 == 0x80 and code[at - 2] == 0x0F):
            if not first <= at + 4 + operand < last:
                found.add_jump(source, source + 5 + operand)
        elif opcode & 0xC7 == 0x05 and code[at - 2] == 0x8D:  # lea, from rip
            found.add_pointer(source, source + 5 + operand)
            found.add_data_address(source + 5 + operand)
        elif opcode & 0xC7 == 0x05:  # Any other operand at a distance from rip.
            action = i64(code[at - 2])
            if action != 0xFF or opcode != 0x15:  # A call through the word keeps no copy of it.
                immediate: i64 = 4 if action in (0xC7, 0x81) else 1 if action in (0xC6, 0x83) else 0
                is_read = action in _READS or (action in (0x80, 0x81, 0x83) and opcode == 0x3D)
                found.add_access(source, source + 5 + immediate + operand, is_read)
        elif opcode & 0xF8 == 0xB8 and code[at - 2] & 0xFE == 0x48 and at + 8 <= size:  # movabs
            address = int(read_i64_le(code, at)) + (found.offset_table or 0)
            found.add_guess(source, found.offset_of(address))
