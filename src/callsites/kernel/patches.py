"""What may run in place of the code in a kernel's file. docs/kernel.md lists the forms.

The log does not tell which form a site had, so the branches given here cover all of them.
"""

from enum import Enum
from functools import cached_property

from callsites.index.binary import Binary
from callsites.isa.scan import ONLY_PADDING, RUNS_ON, STOPS, Branch, Operand, Scan
from callsites.kernel.files import KernelFile
from callsites.kernel.symbols import kallsyms_of
from callsites.kernel.tables import Alternative, HiddenJump, PatchTables
from callsites.model.addresses import ADDRESS_SPACE_END, AddressRange
from callsites.objects.base import Import, Section

# Code that is copied to its sites, or only runs until they are patched.
_TEMPLATE_SECTIONS = (".altinstr_replacement", ".altinstr_aux")
_FEATURE_TEST_BYTES = 24
# After the trap of a warning, the kernel goes on with the next instruction.
_WARNING_TRAPS = {"x86_64": b"\x0f\x0b", "arm64": b"\x00\x00\x21\xd4"}
_JUMP_SIZES = {"x86_64": (2, 5), "arm64": (4,)}


class _Helper(Enum):
    """Code that the file branches to, and that stands for something else at run time."""

    RETURN = "a return"
    RETPOLINE = "an indirect branch"
    STATIC_CALL = "a branch to the function that was set last"
    TRACING = "a nop, or a call to a tracer"


def _helper_named(name: str) -> _Helper | None:
    if name.startswith("__SCT__"):
        return _Helper.STATIC_CALL
    if name.startswith("__x86_indirect_") and not name.endswith("_array"):
        return _Helper.RETPOLINE
    if name.endswith(("_return_thunk", "_safe_ret")):
        return _Helper.RETURN
    return _Helper.TRACING if name == "__fentry__" else None


class KernelPatches:
    """The patches of one image or module, as the index asks for them."""

    def __init__(self, binary: Binary, file: KernelFile) -> None:
        self._binary = binary
        self._file = file
        self._symbols = kallsyms_of(binary)
        self._templates = [file.section_range(name) for name in _TEMPLATE_SECTIONS]
        self._helpers: dict[int, tuple[_Helper | None, str]] = {}

    @cached_property
    def _tables(self) -> PatchTables | None:
        binary = self._binary
        return binary.unless_damaged("its patches", lambda: PatchTables(binary, self._file), None)

    def stated_size(self, start: int) -> int | None:
        extent = self._symbols.extent_at(start)
        return extent and extent.size

    def is_trampoline(self, address: int) -> bool:
        helper = self._helper_at(address)[0]
        # A module's import is bound to the image's trampoline later.
        return helper not in (None, _Helper.TRACING) and bool(self._symbols.extent_at(address))

    def _helper_at(self, address: int) -> tuple[_Helper | None, str]:
        if address not in self._helpers:
            names = self._symbols.names_at(address)
            is_import = not names and self._file.is_relocatable
            if is_import and isinstance(value := self._binary.slot_value(address), Import):
                names = [value.name]
            found = ((helper, name) for name in names if (helper := _helper_named(name)))
            self._helpers[address] = next(found, (None, ""))
        return self._helpers[address]

    def _is_template(self, address: int) -> bool:
        return address in self._templates[0] or address in self._templates[1]

    def revise(self, scan: Scan, start: int, end: int) -> None:
        if self._is_template(start):  # Its branches are counted at the sites.
            scan.branches, scan.undecoded, scan.ending = [], None, ONLY_PADDING
            return
        if self._tables is None:
            scan.undecoded = start
        branches = scan.branches
        for alternative in self._alternatives_in(start, end):
            branches = self._with_alternative(branches, alternative, range(start + 1, end))
            if alternative.site + alternative.site_size >= end and self._runs_on(alternative):
                scan.ending = RUNS_ON
        for jump in self._jumps_in(start, end):
            if not start < jump.target < end:
                branches.append(_patched(jump.source, jump.source + 1, False, jump.target))
        branches = [branch for branch in branches if self._revise_branch(branch)]
        scan.branches = sorted(branches, key=lambda branch: branch.address)

    def _revise_branch(self, branch: Branch) -> bool:
        """Makes a branch to a helper what it stands for. False if that is no branch."""
        if branch.target is None:
            return True
        if self._is_template(branch.target):
            return False
        helper, name = self._helper_at(branch.target)
        if helper is _Helper.RETPOLINE and (isa := self._binary.isa):
            register = name.rpartition("_")[2]
            if register in isa.ABI.registers:
                branch.operand = Operand(isa.ABI.registers.index(register), False)
            # No switch goes through a retpoline, so such a jump is a tail call.
            branch.target, branch.is_disguised_as_return = None, not branch.is_call
        if helper in (_Helper.RETPOLINE, _Helper.STATIC_CALL):
            branch.is_patched = True
            return True
        return helper is None

    def _alternatives_in(self, start: int, end: int) -> list[Alternative]:
        return self._tables.alternatives_in(start, end) if self._tables else []

    def _jumps_in(self, start: int, end: int) -> list[HiddenJump]:
        return self._tables.jumps_in(start, end) if self._tables else []

    def _unpatched(self, start: int, size: int) -> Scan:
        isa = self._binary.isa
        return isa.scan(self._binary.read(start, size), start) if isa and size else Scan()

    def _runs_on(self, alternative: Alternative) -> bool:
        scan = self._unpatched(alternative.replacement, alternative.replacement_size)
        return scan.ending != STOPS

    def _replacing_branches(self, alternative: Alternative) -> list[Branch]:
        """Those that leave a replacement, at the addresses that they have once it is copied."""
        start, size = alternative.replacement, alternative.replacement_size
        scan, shift = self._unpatched(start, size), alternative.site - start
        branches = [
            _patched(each.address + shift, each.end + shift, each.is_call, each.target)
            for each in scan.branches
            if each.target is None or not start <= each.target <= start + size
        ]
        if scan.undecoded is not None:
            branches.append(_patched(alternative.site, alternative.site + 1, False, None))
        return branches

    def _with_alternative(
        self, branches: list[Branch], alternative: Alternative, inside: range
    ) -> list[Branch]:
        for branch in branches:
            if 0 <= branch.address - alternative.site < alternative.site_size:
                branch.is_patched = True
        for new in self._replacing_branches(alternative):
            if new.is_call:
                branches = _with_call(branches, new)
            elif new.target is None or new.target not in inside:
                branches.append(new)
        return branches

    def side_entries(self, ranges: list[AddressRange]) -> set[int]:
        arch, entries = self._file.arch, set[int]()
        for start, end in ranges:
            for jump in self._jumps_in(start, end):
                entries |= {jump.target, *(jump.source + size for size in _JUMP_SIZES[arch])}
            for alternative in self._alternatives_in(start, end):
                entries.add(alternative.site + alternative.site_size)
                entries |= {b.target for b in self._replacing_branches(alternative) if b.target}
            scan, trap = self._unpatched(start, end - start), _WARNING_TRAPS[arch]
            for branch in scan.branches:
                if branch.target is not None and self._is_template(branch.target):
                    test = self._unpatched(branch.target, _FEATURE_TEST_BYTES)
                    entries |= {each.target for each in test.branches if each.target}
            resumptions = (start + int(offset) for offset in scan.resumptions)
            entries |= {
                at for at in resumptions if self._file.read(at - len(trap), 4).startswith(trap)
            }
        return {at for at in entries if any(start < at < end for start, end in ranges)}

    def hidden_targets(self) -> list[int]:
        if self._tables is None:
            return self._binary.layout.starts
        targets = self._tables.jump_targets()
        branchless = {b""}  # Many replacements are copies of a few short ones.
        for alternative in self._alternatives_in(0, ADDRESS_SPACE_END):
            size = alternative.replacement_size
            code = self._binary.read(alternative.replacement, size) if size else b""
            branches = [] if code in branchless else self._replacing_branches(alternative)
            if not branches:
                branchless.add(code)
            if any(branch.is_call for branch in branches):  # `_with_call` may hide the original.
                original = self._unpatched(alternative.site, alternative.site_size)
                branches = [*branches, *original.branches]
            targets += [branch.target for branch in branches if branch.target is not None]
        return targets

    def without_listings(self, section: Section, data: bytes) -> bytes:
        traced = self._symbols.range_between("__start_mcount_loc", "__stop_mcount_loc")
        first = traced.start - section.address
        if traced and 0 <= first <= len(data) - len(traced):
            return data[:first] + bytes(len(traced)) + data[first + len(traced) :]
        return data


def _patched(address: int, end: int, is_call: bool, target: int | None) -> Branch:
    branch = Branch(address, end, is_call, target)
    branch.is_patched, branch.is_conditional = True, not is_call
    branch.is_disguised_as_return = target is None and not is_call  # So it counts as an exit.
    return branch


def _with_call(branches: list[Branch], new: Branch) -> list[Branch]:
    """A return address cannot tell calls apart that overlap, so they become one indirect call."""
    rivals = [b for b in branches if b.is_call and b.address < new.end and new.address < b.end]
    for rival in rivals:
        if rival.address <= new.address and new.end <= rival.end:  # noqa: SIM102
            if rival.target is None or rival.target == new.target:
                return branches
    if rivals:
        calls = [new, *rivals]
        new = _patched(min(b.address for b in calls), max(b.end for b in calls), True, None)
    return [*(branch for branch in branches if branch not in rivals), new]


def patches_of(binary: Binary) -> KernelPatches:
    assert isinstance(binary.main, KernelFile)
    return KernelPatches(binary, binary.main)
