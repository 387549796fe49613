"""The calls that a function makes, and the ways in which it can hand its frame to another."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from callsites.dwarf import constants as dw
from callsites.dwarf.call_sites import CallSite
from callsites.dwarf.declarations import Declaration
from callsites.index.account import Account
from callsites.index.destinations import (
    INDIRECT_CALL,
    INDIRECT_JUMP,
    MESSAGE_SEND,
    Destinations,
    Transit,
    Unknown,
)
from callsites.index.functions import Function
from callsites.index.indirect import Origin, Proof, origin_of_target, proof_for
from callsites.index.messages import Send
from callsites.index.values import Values
from callsites.isa import scan as ending
from callsites.isa.protocol import InstructionSet
from callsites.isa.scan import Branch, Scan
from callsites.languages.messaging import DWARF_LANGUAGES, dispatcher_named
from callsites.model.addresses import within_call
from callsites.objects.base import Import

if TYPE_CHECKING:
    from callsites.index.module import ModuleIndex

_LONGEST_PADDING = 256
_UNDECODED = Unknown("bytes that did not decode")
_RUNS_OFF = Unknown("code that runs on into unknown code")
_LOST_PART = Unknown("a switch that may lead to a split-off part")
_UNDESCRIBED = Unknown("no machine code, and the DWARF may omit calls")

_PROLOGUE_BYTES = 32


class Transfer(NamedTuple):
    """A call or a tail call."""

    address: int | None
    """The instruction's address. Without the code, some address within it, if DWARF gives one."""
    destinations: Destinations
    """Everywhere that it can lead."""
    likely: Destinations | None = None
    """Where it probably leads, if that is less."""
    return_address: int | None = None
    branch: Branch | None = None
    site: CallSite | None = None
    """Set only where DWARF alone describes it. `Body.site_of` gives any transfer's."""
    owner: Function | None = None
    """Set while its target is not known, so that its function's code can be asked for more."""
    evidence: str | None = None
    """What settled where an indirect one leads."""
    send: Send | None = None
    is_likely_by_dump: bool = False
    """`likely` is what a pointer holds in a dump, and not what it holds in the file."""


class Body:
    """What one function's code and DWARF say, together."""

    def __init__(self, function: Function, module: ModuleIndex) -> None:
        self.module = module
        self.function = function
        self._binary = function.binary
        self._resolver = module.resolver
        self.account = Account(function.binary, function.ranges, function.dead_ends)
        self.scans, self.branches = self.account.scans, self.account.branches
        self._proofs: dict[Branch, Proof | None] = {}
        self._origins: dict[Branch, Origin] = {}
        self._call_transfers: dict[int, Transfer] = {}

    @cached_property
    def indirect_jumps(self) -> list[Branch]:
        return [branch for branch in self.branches if not branch.is_call and branch.target is None]

    @cached_property
    def values(self) -> Values:
        return Values(self)

    @cached_property
    def sites(self) -> list[CallSite] | None:
        """None if the function has no DWARF, or if that is damaged."""
        dwarf, subprogram = self._binary.dwarf, self.function.subprogram
        return dwarf.call_sites(subprogram) if dwarf and subprogram else None

    @cached_property
    def joined(self) -> Account:
        """The account, with its branches joined to their entries."""
        self.account.join(self.sites or [], self._binary)
        return self.account

    def site_of(self, transfer: Transfer) -> CallSite | None:
        return self.joined.site_of.get(transfer.branch) if transfer.branch else transfer.site

    def origin_of(self, transfer: Transfer) -> Declaration | None:
        return self._origin(self.site_of(transfer))

    def _origin(self, site: CallSite | None) -> Declaration | None:
        dwarf = self._binary.dwarf
        return dwarf.origin(site) if dwarf and site else None

    def call_returning_to(self, return_address: int) -> Transfer | None:
        if return_address not in self._call_transfers:
            branch = self.account.by_end.get(return_address)
            if branch is not None and branch.is_call:
                self._call_transfers[return_address] = self.transfer(branch)
            elif not self.is_decoded(within_call(return_address)):
                for site in self.sites or ():
                    if site.return_pc == return_address and not site.is_tail:
                        self._call_transfers[return_address] = self._described(site)
        return self._call_transfers.get(return_address)

    def return_address_after(self, address: int) -> int | None:
        """The end of the call instruction that holds `address`."""
        return next(
            (b.end for b in self.branches if b.is_call and b.address <= address < b.end), None
        )

    def is_decoded(self, address: int) -> bool:
        return self.account.instruction_holding(address) is not None

    def transfer(self, branch: Branch) -> Transfer:
        unknown = INDIRECT_CALL if branch.is_call else INDIRECT_JUMP
        if branch.target is not None and self.is_inside(branch.target):
            # A call to one of its own labels is the start of an inline retpoline.
            return Transfer(branch.address, (unknown,), None, branch.end)
        found = self._resolver.of_branch(branch)
        if found is None:
            site = self.joined.site_of.get(branch)
            if site is not None and site.is_tail != branch.is_call:
                found = self._resolver.of_origin(self._origin(site))
        if found is not None:
            return self._past_dispatcher(Transfer(branch.address, found, None, branch.end, branch))
        initial = None if branch.slot is None else self._resolver.of_slot(branch.slot)
        return Transfer(
            branch.address, (unknown,), initial, branch.end, branch, owner=self.function
        )

    def refined(self, transfer: Transfer) -> Transfer:
        """With the targets of an indirect branch, where the module's code and data prove them."""
        branch = transfer.branch
        if branch is not None and branch not in self._proofs:
            # The tracer reads the file's instruction, and another may have run.
            self._proofs[branch] = None if branch.is_patched else proof_for(self, branch)
        proof = branch and self._proofs[branch]
        if proof is None:
            return transfer
        return self._past_dispatcher(
            transfer._replace(destinations=proof.destinations, evidence=proof.evidence, owner=None)
        )

    def _past_dispatcher(self, transfer: Transfer) -> Transfer:
        """A program can add and replace methods as it runs, so a message may lead anywhere."""
        *stubs, last = transfer.destinations or (None,)
        dispatcher = dispatcher_named(last.name) if isinstance(last, Import) else None
        if dispatcher is None or transfer.branch is None or set(stubs) - {Transit.STUB}:
            return transfer
        send = Send(self.function, transfer.branch, dispatcher)
        return transfer._replace(destinations=(Transit.STUB, MESSAGE_SEND), send=send)

    def origin_of_target(self, branch: Branch) -> Origin:
        if branch not in self._origins:
            is_hidden = branch.is_patched and branch.slot is None
            self._origins[branch] = Origin() if is_hidden else origin_of_target(self, branch)
        return self._origins[branch]

    def is_inside(self, address: int) -> bool:
        return address != self.function.entry and address in self.function

    def _described(self, site: CallSite) -> Transfer:
        step_back = 4 if self._binary.main.arch == "arm64" else 1
        address = site.call_pc or (site.return_pc and site.return_pc - step_back)
        destinations = self._resolver.of_origin(self._origin(site))
        unknown = INDIRECT_JUMP if site.is_tail else INDIRECT_CALL
        if address is not None and address not in self.function:
            address = None
        return Transfer(address, destinations or (unknown,), None, site.return_pc, site=site)

    @cached_property
    def exits(self) -> list[Transfer]:
        """Every way to leave the function other than by returning."""
        isa = self._binary.isa
        if isa is None:
            return self._described_exits()
        exits = [self.transfer(branch) for branch in self.branches if self.is_exit(branch)]
        for (start, end), scan in zip(self.function.ranges, self.scans, strict=True):
            if scan.undecoded is not None:
                exits.append(Transfer(None, (_UNDECODED,)))
            elif self._runs_on(isa, scan, end) and (following := self._after_padding(end)):
                exits.append(Transfer(start + scan.starts[-1], following))
        if self.module.functions.may_lack_parts(self.function) and any(
            self.holds_frame(jump.address) for jump in self.indirect_jumps
        ):
            exits.append(Transfer(None, (_LOST_PART,), likely=()))
        return exits

    def _described_exits(self) -> list[Transfer]:
        sites, subprogram = self.sites, self.function.subprogram
        if sites is None or subprogram is None:
            return [Transfer(None, (_UNDESCRIBED,))]
        exits = [self._described(site) for site in sites if site.is_tail]
        language = subprogram.entry.unit.root().number(dw.AT_language)
        if not subprogram.claims_all_tail_calls or language in DWARF_LANGUAGES:
            exits.append(Transfer(None, (_UNDESCRIBED,)))
        elif not subprogram.owner.is_from_gcc:
            # GCC counts its calls before it sets the flag. LLVM sets it, and then skips some.
            exits.append(Transfer(None, (_UNDESCRIBED,), likely=()))
        return exits

    def is_exit(self, branch: Branch) -> bool:
        """Whether a branch is a jump that may leave the function."""
        if branch.is_call:
            return False
        if branch.target is not None:
            return self.account.leaves(branch)
        if branch.slot is not None or branch.is_disguised_as_return:
            return True
        site = self.joined.site_of.get(branch)
        if site is not None and site.is_tail:
            return True
        return not (self.holds_frame(branch.address) or self.values.is_switch(branch))

    def is_surely_tail_call(self, branch: Branch) -> bool:
        """Whether an indirect jump cannot be a switch or a computed goto."""
        if branch.slot is not None:
            return True
        if branch.is_disguised_as_return or self.holds_frame(branch.address):
            return False
        may_be_goto = self.hidden_entries and not self._ends_epilogue(branch)
        return not may_be_goto and not self.values.is_switch(branch)

    def _ends_epilogue(self, branch: Branch) -> bool:
        """The frame was freed on the straight line of code that leads to the branch."""
        runs = zip(self.function.ranges, self.scans, self._frame_changes, strict=True)
        for (start, end), scan, changes in runs:
            if start <= branch.address < end and not self.is_frame_set_up(branch.address):
                resumptions = (start + at for at in scan.resumptions)
                line = max((at for at in resumptions if at <= branch.address), default=start)
                return any(held and line <= at < branch.address for at, held in changes) or (
                    self.is_frame_set_up(line)
                )
        return False

    @cached_property
    def _frame_changes(self) -> list[list[tuple[int, bool]]]:
        """For each range, from which addresses on a frame is, or is not, set up."""
        at_entry = self._binary.isa and self._binary.isa.ABI.frame_at_entry
        return [
            [
                (r.address, (r.register, r.offset) != at_entry)
                # The table may start late, after nops that leave room for a patch.
                for r in self._binary.unwind.rows(start) or self._binary.unwind.rows(end - 1)
            ]
            for start, end in self.function.ranges
        ]

    @cached_property
    def describes_epilogues(self) -> bool:
        """Some producers describe the prologue only, so that the frame never seems to be freed."""
        held = [is_held for changes in self._frame_changes for _, is_held in changes]
        return True in held and False in held[held.index(True) :]

    def is_frame_set_up(self, address: int) -> bool:
        for (start, end), changes in zip(self.function.ranges, self._frame_changes, strict=True):
            if start <= address < end:
                return next((held for at, held in reversed(changes) if at <= address), False)
        return False

    def holds_frame(self, address: int) -> bool:
        """Whether the unwind table proves that a jump here cannot be a tail call."""
        return self.describes_epilogues and self.is_frame_set_up(address)

    def _runs_on(self, isa: InstructionSet, scan: Scan, end: int) -> bool:
        if scan.ending == ending.STOPS or end in self.function or not len(scan.starts):
            return False
        if scan.ending == ending.CALLS:
            # A compiler ends a function with a call only if that does not return.
            is_compiled = self.function.is_described or self._binary.main.format != "elf"
            if is_compiled or not isa.CALL_KEEPS_RETURN_ADDRESS:
                return False
            return not self.is_frame_set_up(end - 1)
        return not self.holds_frame(end - 1)

    def _after_padding(self, address: int) -> Destinations:
        _, end, piece = self._binary.layout.run_at(address)
        if piece is not None:
            return self._resolver.of_address(address)
        padding = self._binary.scan(address, min(end, address + _LONGEST_PADDING))
        if padding.undecoded is not None or padding.branches or end > address + _LONGEST_PADDING:
            return (_RUNS_OFF,)
        return () if padding.ending == ending.STOPS else self._resolver.of_address(end)

    def has_frame_pointer_at(self, address: int) -> bool:
        """Whether an unwinder that follows frame pointers sees this function's caller from here."""
        isa = self._binary.isa
        rows = [row for row in self._binary.unwind.rows(address) if row.address <= address]
        if isa is None or (rows and not self.is_frame_set_up(address)):
            return False
        return self._frame_pointer_from is not None and self._frame_pointer_from < address

    @cached_property
    def _frame_pointer_from(self) -> int | None:
        """The lowest address of an instruction that sets the frame pointer."""
        isa = self._binary.isa
        assert isa is not None
        for start, end in sorted(self.function.ranges):
            # It is nearly always in the prologue, and to decode the rest is slow.
            for size in dict.fromkeys([min(end - start, _PROLOGUE_BYTES), end - start]):
                for instruction in isa.disassemble(self._binary.read(start, size), start):
                    if isa.sets_frame_pointer(instruction):
                        return instruction.address
        return None

    @cached_property
    def hidden_entries(self) -> set[int]:
        """Where code starts that no direct jump reaches."""
        targets = {self.function.entry, *(branch.target for branch in self.branches)}
        runs = zip(self.function.ranges, self.scans, strict=True)
        return {at for (a, _), scan in runs for at in [a, *scan.unreached(a)] if at not in targets}
