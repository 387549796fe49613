"""An image's methods, from its table of runtime functions. Funclets follow their method."""

from typing import final

from callsites.model.errors import DamagedDataError
from callsites.readytorun.gcinfo import GcInfo
from callsites.readytorun.tables import Reader


@final
class Method:
    def __init__(self, start: int, end: int, info_at: int, token: int | None) -> None:
        self.start = start
        self.end = end
        """By the function table, with its funclets."""
        self.info_at = info_at
        self.token = token


@final
class Methods:
    """`memory` is the image as it is mapped, so that an RVA is an index."""

    def __init__(self, memory: bytes, table: tuple[int, int], version: int, is_arm64: bool) -> None:
        self._memory = memory
        self._version = version
        self._is_arm64 = is_arm64
        self._infos: dict[int, GcInfo] = {}
        reader = Reader(memory, table[0])
        self.records: list[tuple[int, int, int]] = []
        """The start, end and unwind information of each method and funclet."""
        for _ in range(table[1] // (8 if is_arm64 else 12)):
            start, end = reader.fixed(4), 0 if is_arm64 else reader.fixed(4)
            unwind = reader.fixed(4)
            end = start + 4 * (Reader(memory, unwind).fixed(4) & 0x3FFFF) if is_arm64 else end
            self.records.append((start, end, unwind))

    def grouped(self, tokens: dict[int, int | None]) -> list[Method]:
        """`tokens` are by the index of each method's first record."""
        methods: list[Method] = []
        for index, (start, end, unwind) in enumerate(self.records):
            if (
                index in tokens
                or not methods
                or start >= methods[-1].start + self._length(methods[-1])
            ):
                methods.append(Method(start, end, self.info_after(unwind), tokens.get(index)))
            else:
                methods[-1].end = end
        return methods

    def _length(self, method: Method) -> int:
        try:
            return self.info(method.info_at).code_length
        except DamagedDataError:
            return 1 << 32

    def info_after(self, unwind: int) -> int:
        reader = Reader(self._memory, unwind)
        header = reader.fixed(4)
        if not self._is_arm64:
            return unwind + ((4 + 2 * (header >> 16 & 0xFF) + 3) & ~3) + 4
        epilogs, code_words = header >> 22 & 31, header >> 27
        if not epilogs and not code_words:
            extension = reader.fixed(4)
            epilogs, code_words = extension & 0xFFFF, extension >> 16 & 0xFF
        return reader.position + 4 * (code_words + (0 if header >> 21 & 1 else epilogs)) + 4

    def info(self, address: int) -> GcInfo:
        """Methods that are alike share one."""
        if address not in self._infos:
            self._infos[address] = GcInfo(self._memory, address, self._version, self._is_arm64)
        return self._infos[address]
