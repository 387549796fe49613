"""The narrow tests by which faults.toml tells a known fault from any other of the same rule."""

from itertools import pairwise
from typing import Final

from callsites.dwarf import constants as dw
from callsites.dwarf.parameters import CANONICAL
from callsites.isa.scan import NO_REGISTER
from callsites.verify.assembly import is_declared
from callsites.verify.routines import AuditedSite, Routine
from callsites.verify.rule import Violation
from callsites.verify.values.formulas import COMPUTED, CONSTANT, FRAME_BASE, Formula
from callsites.verify.values.inputs import returns_argument
from callsites.verify.values.judging import judge_of, register_of
from callsites.verify.values.trial import FALSE_BY_ARITHMETIC

_RIP: Final = 16
_THUNKS: Final = ("_ZTh", "_ZTv")
_LARGEST_ARM64_STEP: Final = 4095
_OLD_CODE: Final = ".bolt.org.text"
_VZEROUPPER: Final = b"\xc5\xf8\x77"
# LLVM makes calls to these of its own accord, even where the source declares them.
_LIBRARY_CALLS: Final = (
    "memcpy",
    "memmove",
    "memset",
    "memcmp",
    "bcmp",
    "bzero",
    "__bzero",
    "fwrite",
    "fputc",
    "ceil",
    "floor",
    "__cxa_",
    "_Unwind_",
    "_ZTH",  # The initialiser of a thread_local variable.
    "objc_",
    "swift_",
)


def _formula(violation: Violation, routine: Routine) -> Formula:
    return judge_of(routine).formula(violation.expression or b"")


def names_operand_register(violation: Violation, routine: Routine) -> bool:
    operand = None if violation.branch is None else violation.branch.operand
    is_bare = len(violation.expression or b"") == 1
    return is_bare and (operand is None or operand.base == violation.register)


def names_only_base_register(violation: Violation, routine: Routine) -> bool:
    branch, formula = violation.branch, _formula(violation, routine)
    if branch is None or len(violation.expression or b"") != 1:
        return False
    if branch.operand is None:
        return formula.base == _RIP
    return branch.operand.is_memory and branch.operand.base == formula.base


def names_base_of_unusual_operand(violation: Violation, routine: Routine) -> bool:
    """The usual one is that of `call [reg + n]`."""
    branch = violation.branch
    if branch is not None and branch.operand is not None:
        if branch.operand.index != NO_REGISTER:
            return branch.operand.base == _formula(violation, routine).base
        if branch.operand.displacement and branch.is_call:
            return False
    return names_only_base_register(violation, routine)


def loses_index_register(violation: Violation, routine: Routine) -> bool:
    """LLVM checks only that the first register of a `lea` outlives the call."""
    site = violation.site
    if site is None:
        return False
    later = [each.register for each in site.call.decoded(violation.expression)[1:]]
    if violation.register >= 0:
        return violation.register in later
    return any(each is not None and judge_of(routine).is_set_for_call(site, each) for each in later)


def uses_link_register(violation: Violation, routine: Routine) -> bool:
    abi = routine.code.abi
    return abi is not None and violation.register == abi.link_register


def takes_zero_for_stack_pointer(violation: Violation, routine: Routine) -> bool:
    """On arm64, instructions give the zero register the number that DWARF gives to `sp`."""
    abi, formula = routine.code.abi, _formula(violation, routine)
    if routine.code.arch != "arm64" or abi is None or formula.base != abi.stack_pointer:
        return False
    return (
        not formula.loaded_bits
        and _agreed_bits(violation, routine, Formula(CONSTANT, formula.offset)) > 0
    )


def _agreed_bits(violation: Violation, routine: Routine, formula: Formula) -> int:
    if violation.site is None or violation.parameter is None:
        return 0
    return judge_of(routine).agreed_bits(violation.site, register_of(violation.parameter), formula)


def copies_low_half(violation: Violation, routine: Routine) -> bool:
    formula = _formula(violation, routine)
    return formula.base != CONSTANT and _agreed_bits(violation, routine, formula) == 32


def omits_arithmetic_on_slot(violation: Violation, routine: Routine) -> bool:
    found = [
        each for each in judge_of(routine).contradictions() if each.parameter is violation.parameter
    ]
    return any(each.verdict == FALSE_BY_ARITHMETIC for each in found)


def omits_offset_from_constant(violation: Violation, routine: Routine) -> bool:
    formula = _formula(violation, routine)
    if formula.base != CONSTANT or violation.site is None or violation.parameter is None:
        return False
    copy = judge_of(routine).last_copy(violation.site, register_of(violation.parameter))
    if copy is None or copy.source == CONSTANT or not copy.offset:
        return False
    return _agreed_bits(violation, routine, Formula(CONSTANT, formula.offset + copy.offset)) > 0


def was_true_before_register_changed(violation: Violation, routine: Routine) -> bool:
    judge, formula, site = judge_of(routine), _formula(violation, routine), violation.site
    if site is None or formula.is_at_entry:
        return False
    used = list(formula.registers)
    if formula.base == FRAME_BASE or any(base == FRAME_BASE for base, _ in formula.slots):
        frame_register = judge.frame_register()
        used += [] if frame_register is None or frame_register == CANONICAL else [frame_register]
    if routine.code.steps is None:  # Without the tracer, only an epilogue is known to change it.
        return site.call.is_tail and bool(used)
    if not any(judge.is_set_for_call(site, register) for register in used):
        return False
    if formula.base == COMPUTED or violation.parameter is None:
        return True
    return judge.agreed_bits(site, register_of(violation.parameter), formula, is_stale=True) > 0


def was_true_before_register_was_reused(violation: Violation, routine: Routine) -> bool:
    """It gets an unrelated value. GCC does follow a register to which a number is added."""
    formula, site = _formula(violation, routine), violation.site
    if site is None or formula.base < 0:
        return False
    if routine.code.steps is not None:
        copy = judge_of(routine).last_copy(site, formula.base)
        if copy is None or (copy.source == formula.base and not copy.is_load):
            return False
    return was_true_before_register_changed(violation, routine)


def misses_that_register_points_into_frame(violation: Violation, routine: Routine) -> bool:
    formula, site = _formula(violation, routine), violation.site
    if site is None or formula.base < 0 or formula.is_at_entry:
        return False
    judge, parameter = judge_of(routine), violation.parameter
    copy = None if parameter is None else judge.last_copy(site, register_of(parameter))
    # It may also be the argument's source, which GCC still takes for equal to the formula's base.
    sources = [] if copy is None or copy.is_load or copy.source == CONSTANT else [copy.source]
    preserved = [each for each in [formula.base, *sources] if not routine.code.is_volatile(each)]
    return any(judge.was_pointed_into_frame(site, each) for each in preserved)


def names_result_for_first_argument(violation: Violation, routine: Routine) -> bool:
    code, branch, parameter = routine.code, violation.branch, violation.parameter
    callee = None if branch is None else code.callee(branch)
    if callee is None or parameter is None or code.abi is None or not returns_argument(callee):
        return False
    is_first = register_of(parameter) == code.abi.arguments[0]
    return is_first and violation.register == code.result_register


def reads_below_arm_frame(violation: Violation, routine: Routine) -> bool:
    slots = _formula(violation, routine).slots
    return routine.code.arch == "arm" and any(base == FRAME_BASE for base, _ in slots)


def misses_large_step_of_frame(violation: Violation, routine: Routine) -> bool:
    """Such a step does not fit into an instruction, and so goes through a register."""
    formula = _formula(violation, routine)
    if routine.code.arch != "arm64" or formula.base != FRAME_BASE:
        return False
    rows = routine.code.index.binary.unwind.rows(routine.ranges[0][0])
    for before, after in pairwise(rows):
        step = after.offset - before.offset
        mended = Formula(FRAME_BASE, formula.offset - step)
        mended.loaded_bits = formula.loaded_bits
        if step > _LARGEST_ARM64_STEP and _agreed_bits(violation, routine, mended) > 0:
            return True
    return False


def calls_undeclared_function(violation: Violation, routine: Routine) -> bool:
    branch = violation.branch
    callee = None if branch is None else routine.code.callee(branch)
    if callee is None:  # A retpoline's thunk is such a function too.
        target = None if branch is None else branch.target
        return target is not None and routine.code.index.resolver.is_stub(target)
    is_from_library = any(name.startswith(_LIBRARY_CALLS) for name in callee.names)
    return is_from_library or not is_declared(callee, routine.unit, routine.code)


def has_empty_origin(violation: Violation, routine: Routine) -> bool:
    origin = None if violation.site is None else violation.site.origin
    return origin is not None and not origin.entry.names


def reads_own_frame(violation: Violation, routine: Routine) -> bool:
    slots = _formula(violation, routine).slots
    abi = routine.code.abi
    return violation.register < 0 or any(abi and base == abi.frame_pointer for base, _ in slots)


def follows_vzeroupper(violation: Violation, routine: Routine) -> bool:
    site = violation.site
    if site is None or site.call.return_pc is None or site.origin is not None:
        return False
    size = len(_VZEROUPPER)
    return routine.code.index.binary.read(site.call.return_pc - size, size) == _VZEROUPPER


def is_in_inline_function(violation: Violation, routine: Routine) -> bool:
    row = (
        -1
        if violation.site is None
        else routine.unit.outline.enclosing_function(violation.site.call.row)
    )
    return row >= 0 and not routine.unit.entry(row).flag(dw.AT_declaration)


def is_in_discarded_copy(violation: Violation, routine: Routine) -> bool:
    """Linkers keep the first copy, so an earlier unit describes the same function at this place."""
    dwarf, entry = routine.code.index.binary.dwarf, routine.entry
    if dwarf is None or entry is None or not routine.ranges:
        return False
    own = dwarf.declaration(entry)
    if own is None or own.linkage_name is None:
        return False
    # A copy of a destructor shares its section with its thunks, which may then lie elsewhere.
    start, end = routine.ranges[0]
    piece = routine.code.index.binary.layout.piece_at(start)
    if piece is not None and piece.symbols:
        names = [symbol.name for symbol in piece.symbols]
        is_on_thunk = own.linkage_name not in names and all(n.startswith(_THUNKS) for n in names)
        if is_on_thunk or (piece.start, piece.end) != (start, end):
            return True
    for other in dwarf.subprograms_from(start):
        is_earlier = other.entry.unit.offset < entry.unit.offset
        declaration = dwarf.declaration(other.entry) if is_earlier else None
        if declaration is not None and declaration.linkage_name == own.linkage_name:
            return True
    return False


def _is_old_code(address: int, routine: Routine) -> bool:
    section = routine.code.index.binary.main.section_at(address)
    return section is not None and section.name == _OLD_CODE


def lies_in_code_before_bolt(violation: Violation, routine: Routine) -> bool:
    address = None if violation.site is None else violation.site.address
    return address is not None and _is_old_code(address, routine)


def points_into_code_before_bolt(violation: Violation, routine: Routine) -> bool:
    formula = _formula(violation, routine)
    return (
        formula.base == CONSTANT and formula.has_address and _is_old_code(formula.offset, routine)
    )


def _is_from_bolt(routine: Routine) -> bool:
    return routine.code.index.binary.main.has_section(".note.bolt_info")


def _followed_block(site: AuditedSite, routine: Routine) -> bool:
    """Whether BOLT took its return pc, as it does that of any jump, for another block's start."""
    address = site.call.return_pc
    if address is None or address == 0:
        return address == 0
    is_at_end = any(address == end for _, end in routine.ranges) or _is_old_code(address, routine)
    return site.call.is_tail or is_at_end or judge_of(routine).is_label(address)


def starts_block_moved_by_bolt(violation: Violation, routine: Routine) -> bool:
    if not _is_from_bolt(routine):
        return False
    if (blamed := violation.site) is not None:
        # Of two entries that claim one branch, either may be the one that moved.
        rivals = [each for each in routine.sites if each.branch and each.branch is blamed.branch]
        return any(_followed_block(each, routine) for each in [blamed, *rivals])
    # The call has no entry because that has gone astray.
    return any(_followed_block(site, routine) for site in routine.sites)


def was_emptied_by_bolt(violation: Violation, routine: Routine) -> bool:
    return violation.expression == b"" and _is_from_bolt(routine)
