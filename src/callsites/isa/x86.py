"""32-bit x86. It shares its scanner with x86-64."""

from callsites.isa import x86_scan
from callsites.isa.abi import Abi, SignalFrame
from callsites.isa.basic import BasicSet
from callsites.isa.instructions import Instruction
from callsites.isa.scan import Branch, Scan


class InstructionSet(BasicSet):
    NAME = "x86"
    ABI = Abi(
        word=4,
        registers=("eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi", "eip"),
        stack_pointer=4,
        frame_pointer=5,
        link_register=None,
        preserved=frozenset(range(3, 8)),
        arguments=(),
        result=0,
        frame_record=0,
        core_order="ebx ecx edx esi edi ebp eax - - - - - pc - - esp",
        signal_frame=SignalFrame(
            trampolines=(b"\x58\xb8\x77\x00\x00\x00\xcd\x80",),  # pop eax; mov eax, 119; int 0x80
            offset=20,
            order="edi esi ebp esp ebx edx ecx eax - - pc",
        ),
    )
    JUMP_TRAILERS = (b"\x90", b"\xcc")
    CALL_KEEPS_RETURN_ADDRESS = True

    def scan(self, code: bytes, address: int) -> Scan:
        scan = x86_scan.scan(code, address, is_legacy=True)
        # A call to the next instruction only reads the program counter.
        scan.branches = [
            b for b in scan.branches if not (b.is_call and b.target == b.end != address + len(code))
        ]
        return scan

    def stub_jump(self, code: bytes, address: int) -> Branch | None:
        branches = self.scan(code[:16], address).branches
        return branches[0] if branches and not branches[0].is_call else None

    def sets_frame_pointer(self, instruction: Instruction) -> bool:
        return str(instruction) == "mov ebp, esp"
