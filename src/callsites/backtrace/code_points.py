"""A place in a module's code, and what is known of it wherever the module was loaded."""

from __future__ import annotations

from typing import Final, final

from callsites.index.module import ModuleIndex
from callsites.model.addresses import FileAddress
from callsites.model.frames import Frame
from callsites.model.report import Source

_MOST_REMEMBERED: Final = 100_000


@final
class CodePoint:
    def __init__(
        self,
        module: ModuleIndex,
        address: FileAddress,
        instruction: FileAddress,
        is_signal_return: bool = False,
    ) -> None:
        self.module = module
        self.address = address
        """The pc or the return address."""
        self.instruction = instruction
        """An address within the instruction that was executing."""
        self.is_signal_return = is_signal_return
        self.function = module.functions.at(instruction)
        self.last_shown: list[Frame] = []
        """Its frames, for as long as its module stays at one address."""
        self._sources: list[Source] | None = None
        self._twins: list[str] | None = None
        self._is_stub: bool | None = None
        self._follows_call: bool | None = None
        self._after_call: CodePoint | None = None

    def sources(self) -> list[Source]:
        if self._sources is None:
            self._sources = self.module.describe(self.instruction)
        return self._sources

    def twins(self) -> list[str]:
        if self._twins is None:
            self._twins = [] if self.function is None else self.module.twins(self.function)
        return self._twins

    def is_stub(self) -> bool:
        if self._is_stub is None:
            self._is_stub = self.module.resolver.is_stub(self.instruction)
        return self._is_stub

    def follows_call(self) -> bool:
        if self._follows_call is None:
            body = self.function and self.module.body(self.function)
            self._follows_call = bool(body and body.call_returning_to(self.address))
        return self._follows_call

    def after_call(self) -> CodePoint:
        """The place that is meant, if the address was moved back into a call instruction."""
        if self._after_call is None:
            function = self.module.functions.at(self.address)
            end = function and self.module.body(function).return_address_after(self.address)
            self._after_call = CodePoint(
                self.module, FileAddress(end or self.address), self.address
            )
        return self._after_call


def code_point(
    index: ModuleIndex, address: FileAddress, is_pc: bool, was_signal: bool, is_moved: bool
) -> CodePoint:
    """Remembered with the module, since the crashes of one build repeat few places."""
    known: dict[int, CodePoint] | None = index.memos.get(CodePoint)
    if known is None or len(known) > _MOST_REMEMBERED:
        known = index.memos[CodePoint] = {}
    key = 8 * address + 4 * is_pc + 2 * was_signal + is_moved
    code = known.get(key)
    if code is None:
        for step in [0, 1, 4] if is_moved else [0]:
            was_signal = was_signal or index.is_signal_return(address + step)
        # The one subtraction: a return address may belong to the next line, or function.
        instruction = address if is_pc or was_signal else FileAddress(address - 1)
        code = known[key] = CodePoint(index, address, instruction, was_signal)
    return code
