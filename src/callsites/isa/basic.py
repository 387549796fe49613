"""An instruction set of which only the branches are known. Every default errs towards doubt."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from librt.vecs import append

from callsites.isa import instructions
from callsites.isa.abi import Abi
from callsites.isa.effects import Clobber, Effect
from callsites.isa.instructions import Instruction
from callsites.isa.scan import CALLS, RUNS_ON, STOPS, Branch, Operand, Scan


class BasicSet(ABC):
    NAME: str
    ABI: Abi
    JUMP_TRAILERS: tuple[bytes, ...] = ()
    HAS_EFFECTS = False
    CALL_KEEPS_RETURN_ADDRESS = False

    def __init__(self, modes: Sequence[tuple[int, str]]) -> None:
        self.modes = modes

    @abstractmethod
    def scan(self, code: bytes, address: int) -> Scan: ...

    @abstractmethod
    def stub_jump(self, code: bytes, address: int) -> Branch | None: ...

    def thunk_jump(self, code: bytes, address: int) -> Branch | None:
        return None

    def disassemble(self, code: bytes, address: int) -> list[Instruction]:
        return instructions.disassemble(self.NAME, code, address)

    def effects(self, instruction: Instruction) -> list[Effect]:
        return [Clobber(tuple(range(len(self.ABI.registers))))]

    def lane_effects(self, instruction: Instruction) -> list[Effect]:
        return []

    def checked_type(self, before: bytes) -> bytes | None:
        return None

    def sets_frame_pointer(self, instruction: Instruction) -> bool:
        return False

    def calls_tls_descriptor(self, code: bytes) -> bool:
        return False


class Sweep:
    """Builds a scan, an instruction at a time."""

    def __init__(self, address: int, size: int) -> None:
        self.scan = Scan()
        self._address = address
        self._size = size
        self._start = self._end = address

    def step(self, start: int, size: int, is_padding: bool) -> None:
        scan, self._start, self._end = self.scan, start, start + size
        scan.starts = append(scan.starts, start - self._address)
        if not is_padding:
            if scan.ending == STOPS:
                scan.resumptions = append(scan.resumptions, start - self._address)
            scan.ending = RUNS_ON

    def stop(self, is_conditional: bool = False) -> None:
        self.scan.ending = RUNS_ON if is_conditional else STOPS

    def branch(
        self,
        is_call: bool,
        target: int | None,
        register: int | None = None,
        is_conditional: bool = False,
    ) -> Branch:
        scan, branch = self.scan, Branch(self._start, self._end, is_call, target)
        branch.is_conditional = is_conditional
        branch.operand = None if register is None else Operand(register, False)
        if is_call or target is None or not 0 < target - self._address < self._size:
            scan.branches.append(branch)
        else:
            scan.labels = append(scan.labels, target - self._address)
            scan.label_sources = append(scan.label_sources, self._start - self._address)
        scan.ending = RUNS_ON if is_conditional else CALLS if is_call else STOPS
        return branch


def through_slot(address: int, slot: int) -> Branch:
    branch = Branch(address, address + 4, False, None)
    branch.slot = slot
    return branch
