"""What a dump still holds of the thread that crashed: its registers, and the process's memory."""

from collections.abc import Callable, Collection
from functools import cached_property

from callsites.isa.abi import PC
from callsites.isa.instructions import Instruction
from callsites.isa.protocol import instruction_set
from callsites.model.report import FrameState
from callsites.process.memory import Process
from callsites.process.texts import constant_text, is_in_constants, text_at

ArgumentReader = Callable[[Collection[str], int], int | None]
"""Given some functions' names and a position: what the innermost of them was certainly passed."""

_LONGEST_INSTRUCTION = 16


class Remains:
    def __init__(self, process: Process, states: list[FrameState], passed: ArgumentReader) -> None:
        """`states` are those of the physical frames, from the one that faulted outwards."""
        self.process = process
        self.states = states
        self.registers = states[0].registers if states else {}
        self.stack_pointer = self.registers.get(process.abi.stack_pointer)
        self.passed = passed

    @cached_property
    def instruction(self) -> Instruction | None:
        """The one that faulted, if it is a module's: generated code may hold the process's data."""
        process, pc = self.process, self.registers.get(PC)
        module = None if pc is None else process.space.module_at(pc)
        if pc is None or module is None or not process.is_code(pc):
            return None
        isa, address = instruction_set(process.dump.arch), pc
        if process.dump.arch == "arm":  # Only the file says which code is Thumb.
            isa = module.index.binary.isa if module.index else None
            address = module.to_file(process.space.locate(pc)[1])
        decoded = isa.disassemble(process.read(pc, _LONGEST_INSTRUCTION), address) if isa else []
        return decoded[0] if decoded else None

    @cached_property
    def abort_message(self) -> str | None:
        """What glibc printed before it aborted. It follows a four-byte size."""
        process = self.process
        modules = process.space.modules
        libraries = [m for m in modules if m.name.startswith(("libc.", "libc-"))] or modules[:1]
        variable = process.address_of("__abort_msg", libraries)
        record = variable and process.number(variable)
        return (text_at(process, record + 4) or "").strip() or None if record else None

    def constant_argument(self, functions: Collection[str], position: int) -> str | None:
        """A string that was passed to one of these functions, if it is a binary's constant."""
        return constant_text(self.process, self.passed(functions, position) or 0)

    def if_constant(self, text: str | None) -> str | None:
        """The text, if a module that holds a frame has it among its constants."""
        modules = {self.process.space.module_at(s.registers.get(PC, 0)) for s in self.states[:64]}
        return text if text and any(m and is_in_constants(m, text) for m in modules) else None
