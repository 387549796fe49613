"""The questions about values that the rules ask of one function."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, final

from callsites.dwarf import constants as dw
from callsites.dwarf.call_sites import CallParameter
from callsites.dwarf.frame_rows import BY_EXPRESSION, UnwindRow
from callsites.dwarf.parameters import CANONICAL, frame_base_register
from callsites.isa.instructions import Instruction
from callsites.isa.scan import Branch
from callsites.verify.producers import hides_direct_calls
from callsites.verify.routines import AuditedSite, Routine
from callsites.verify.values.copies import IN_DOUBT, UNKNOWABLE, agreed_bits
from callsites.verify.values.damage import saves
from callsites.verify.values.formulas import COMPUTED, FRAME_BASE, Formula
from callsites.verify.values.inputs import TracedPath
from callsites.verify.values.paths import FunctionCode, Path
from callsites.verify.values.routes import Routes
from callsites.verify.values.steps import CALLS, STACK, Copy
from callsites.verify.values.trial import (
    FALSE,
    FALSE_BY_ARITHMETIC,
    FALSE_IN_HIGH_BITS,
    NEEDS_LONGER_PATH,
    Trial,
)
from callsites.verify.values.widths import parameter_widths

# In instructions.
_SHORT_PATH: Final = 16
_BEFORE_LAST_WRITE: Final = 2
_MIDDLE_PATH: Final = 50
_LONGEST_PATH: Final = 1000
_NEAR_BYTES: Final = 128
_KEPT_BY_MS_ABI: Final = (4, 5)  # rsi and rdi


@final
class Contradiction:
    """A parameter whose value the instructions refute."""

    def __init__(
        self, site: AuditedSite, parameter: CallParameter, passed: str, verdict: int
    ) -> None:
        self.site = site
        self.parameter = parameter
        self.passed = passed
        self.verdict = verdict


def register_of(parameter: CallParameter) -> int:
    """The register in which it is passed. -1 if it is in none, or in one above 31."""
    location = parameter.location
    if location is not None and len(location) == 1 and dw.OP_reg0 <= location[0] < dw.OP_breg0:
        return location[0] - dw.OP_reg0
    return -1


def judge_of(routine: Routine) -> Judge:
    judge = routine.judge
    if not isinstance(judge, Judge):
        judge = routine.judge = Judge(routine)
    return judge


@final
class Judge:
    def __init__(self, routine: Routine) -> None:
        # The routine holds its judge. A reference back would keep both until a collection.
        self._code = routine.code
        self._unit = routine.unit
        self._entry = routine.entry
        self._ranges = routine.ranges
        self._sites = routine.sites
        self._account = routine.account
        self._function_code: FunctionCode | None = None
        self._path: Path | None = None
        self._routes: Routes | None = None
        self._contradictions: list[Contradiction] | None = None
        self._frame_register: int | None = None
        self._rows: dict[int, list[UnwindRow]] = {}

    def formula(self, expression: bytes) -> Formula:
        return self._code.formulas.of(expression, self._unit.unit)

    def frame_register(self) -> int | None:
        """The register that is the frame base, or CANONICAL."""
        if self._frame_register is None and self._entry is not None:
            self._frame_register = frame_base_register(self._entry)
        return self._frame_register

    def frame_base(self, address: int) -> tuple[int, int] | None:
        """The register and the offset that give the frame base before an instruction."""
        register = self.frame_register()
        if register != CANONICAL:
            return None if register is None else (register, 0)
        found: UnwindRow | None = None
        for start, end in self._ranges:
            if start <= address < end:
                if start not in self._rows:
                    self._rows[start] = self._code.index.binary.unwind.rows(start)
                for row in self._rows[start]:
                    if row.address <= address:
                        found = row
        if found is None or found.register == BY_EXPRESSION:
            return None
        return found.register, found.offset

    def destroys(self, site: AuditedSite, place: int) -> bool:
        """Whether the callee can overwrite a volatile register, STACK or OTHER_MEMORY."""
        code, branch = self._code, site.branch
        abi, is_from_gcc = code.abi, self._unit.is_from_gcc
        if abi is not None and place == abi.link_register and not site.call.is_tail:
            return True
        callee = None if branch is None else code.callee(branch)
        is_near = callee is not None and callee.address is not None
        if code.is_vector_argument(place):  # No effect tells what a callee does to these.
            return not is_near and (callee is not None or site.origin is None)
        if callee is not None and callee.address is not None and code.damage is not None:
            return code.damage.overwrites(callee.address, place)
        if place == STACK:
            return True
        # GCC knows more of a callee than we can see: its code, or that it is `pure`.
        is_unseen = is_near
        if callee is None:
            is_unseen = site.origin is not None or hides_direct_calls(self._unit.producer)
        if is_from_gcc and (is_unseen or place > STACK):
            return False
        # The callee is taken to keep what the caller's own convention keeps.
        if self._ranges and saves(code.index, self._ranges[0][0], place):
            return False
        may_be_ms_abi = is_from_gcc and code.arch == "x86_64" and place in _KEPT_BY_MS_ABI
        return not may_be_ms_abi or any(register_of(p) in _KEPT_BY_MS_ABI for p in site.parameters)

    def restores(self, register: int) -> bool:
        """Whether the function gives a preserved register back to its caller before it leaves."""
        index, start = self._code.index, self._ranges[0][0]
        return saves(index, start, register) or not index.binary.unwind.rows(start)

    def _decoded(self) -> FunctionCode | None:
        steps = self._code.steps
        if self._function_code is None and steps is not None and self._account is not None:
            self._function_code = FunctionCode(self._account, self._code.index.binary, steps)
        return self._function_code

    def _path_to(self, branch: Branch) -> Path | None:
        """It is valid until the next is asked for."""
        path = self._path
        if path is not None and path.end == branch.address:
            path.restart()
            return path
        code = self._decoded()
        path = self._path = None if code is None else Path(code, branch.address)
        return path

    def _last_write(self, site: AuditedSite, register: int) -> Path | None:
        """Where the code writes a register between the call before and this one."""
        path = None if site.branch is None else self._path_to(site.branch)
        while path is not None and (step := path.back()) is not None and step.flow != CALLS:
            if step.may_write >> register & 1:
                return path
        return None

    def is_set_for_call(self, site: AuditedSite, register: int) -> bool:
        return self._last_write(site, register) is not None

    def last_copy(self, site: AuditedSite, register: int) -> Copy | None:
        path = self._last_write(site, register)
        return None if path is None else path.copy_to(register)

    def was_pointed_into_frame(self, site: AuditedSite, register: int) -> bool:
        """Whether a preserved register was last set to the stack pointer plus an offset."""
        abi, path = self._code.abi, None if site.branch is None else self._path_to(site.branch)
        if abi is None or register == abi.stack_pointer:
            return False
        while path is not None and (step := path.back()) is not None:
            if step.may_write >> register & 1:
                copy = path.copy_to(register)
                return copy is not None and not copy.is_load and copy.source == abi.stack_pointer
        return False

    def is_label(self, address: int) -> bool:
        """Whether a jump may lead there: a direct one does, or no instruction runs on into it."""
        code = self._decoded()
        if code is None:
            return False
        runs = zip(self._ranges, code.account.scans, strict=True)
        resumptions = [start + int(at) for (start, _), scan in runs for at in scan.resumptions]
        return code.jumps_to(address) is not None or address in resumptions

    def lead_up(self, branch: Branch, length: int) -> list[int]:
        """Where the instructions lie that can run just before a branch, back to the last call."""
        path, addresses = self._path_to(branch), [branch.address]
        while path is not None and len(addresses) <= length and (step := path.back()) is not None:
            addresses.append(path.address)
            if step.flow == CALLS:
                break
        return addresses[::-1]

    def agreed_bits(
        self, site: AuditedSite, register: int, formula: Formula, is_stale: bool = False
    ) -> int:
        """How many bits of an argument are a plain copy of the claim, or IN_DOUBT or UNKNOWABLE."""
        branch = site.branch
        if branch is None or register < 0:
            return UNKNOWABLE
        base, offset = formula.base, formula.offset
        if base == FRAME_BASE:
            frame_base = self.frame_base(branch.address)
            if frame_base is None:
                return UNKNOWABLE
            base, offset = frame_base[0], frame_base[1] + offset
        path = self._path_to(branch)
        if path is None or max(base, register) >= self._code.register_count:
            return UNKNOWABLE
        if base == COMPUTED:
            return IN_DOUBT if formula.is_traceable else UNKNOWABLE
        return agreed_bits(
            path, register, formula, base, offset, self._code.result_register, is_stale
        )

    def contradictions(self) -> list[Contradiction]:
        if self._contradictions is None:
            self._contradictions = []
            for site in self._sites if self._code.steps is not None else []:
                if site.branch is not None and site.call.is_tail != site.branch.is_call:
                    for parameter in site.parameters:
                        found = self._contradiction(site, site.branch, parameter)
                        if found is not None:
                            self._contradictions.append(found)
        return self._contradictions

    def _contradiction(
        self, site: AuditedSite, branch: Branch, parameter: CallParameter
    ) -> Contradiction | None:
        expression, register, unit = parameter.value, register_of(parameter), self._unit.unit
        if expression is None or register < 0:
            return None
        formula = self.formula(expression)
        if formula.has_address and not (self._code.has_final_addresses and unit.file.moves is None):
            return None
        bits = self.agreed_bits(site, register, formula)
        if bits in (64, UNKNOWABLE):
            return None
        width = self._width(site, branch, register)
        if bits != IN_DOUBT and width <= bits:
            return None
        # GCC often computes a value from things long before, which a path can seldom refute.
        is_far_fetched = formula.base == COMPUTED and self._unit.is_from_gcc
        is_far_fetched = (
            is_far_fetched and not 0 <= branch.address - self._ranges[0][0] < _NEAR_BYTES
        )
        for path in self._paths(branch, register):
            trial = Trial(path, unit, self.frame_base(branch.address), register)
            verdict = trial.verdict(expression, formula, width)
            if verdict in (FALSE, FALSE_IN_HIGH_BITS, FALSE_BY_ARITHMETIC):
                return Contradiction(site, parameter, trial.passed_text(), verdict)
            if verdict != NEEDS_LONGER_PATH or (is_far_fetched and not trial.has_same_inputs()):
                break
        return None

    def _width(self, site: AuditedSite, branch: Branch, register: int) -> int:
        """Of the callee's parameter in a register, in bits. 0 if it is not known."""
        origin, abi, known = site.origin, self._code.abi, self._code.widths
        if origin is None or abi is None or register not in abi.arguments:
            return 0
        callee = self._code.callee(branch)
        if callee is None or not callee.names or any("." in name for name in callee.names):
            return 0  # A clone, such as `f.isra.0`, has other parameters than its origin.
        if callee not in known:
            known[callee] = parameter_widths(origin) if origin.is_function else []
        position = abi.arguments.index(register)
        return known[callee][position] if position < len(known[callee]) else 0

    def _paths(self, branch: Branch, register: int) -> Iterator[TracedPath]:
        """Ever longer paths to a branch. The last starts at the function's entry."""
        code, path = self._decoded(), self._path_to(branch)
        if code is None or path is None:
            return
        stretch: list[tuple[int, int]] = []
        length = _SHORT_PATH
        while len(stretch) < length and (step := path.back()) is not None:
            bounds = (path.address, path.address + path.size)
            if step.flow == CALLS or bounds in stretch:
                break
            stretch.insert(0, bounds)
            if step.may_write >> register & 1:
                length = min(length, len(stretch) + _BEFORE_LAST_WRITE)
        yield self._traced(stretch, False)
        if self._routes is None:
            self._routes = Routes(code, self._code.index.binary)
        route = self._routes.to(branch.address)
        if route is not None and len(route) > _MIDDLE_PATH:
            yield self._traced(route[-_MIDDLE_PATH:], False)
        if route is not None and len(route) <= _LONGEST_PATH:
            yield self._traced(route, True)

    def _traced(self, path: list[tuple[int, int]], is_from_entry: bool) -> TracedPath:
        index, isa = self._code.index, self._code.isa
        assert isa is not None
        runs: list[tuple[int, int]] = []
        for start, end in path:
            runs.append((runs.pop()[0] if runs and runs[-1][1] == start else start, end))
        instructions: list[Instruction] = []
        for start, end in runs:
            instructions += isa.disassemble(index.binary.read(start, end - start), start)
        if len(instructions) != len(path):  # Capstone knows fewer instructions than we scan.
            return TracedPath(self._code, isa, [], False)
        return TracedPath(self._code, isa, instructions, is_from_entry)
