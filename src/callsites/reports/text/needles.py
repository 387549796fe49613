"""Which of many short texts occur in a log, found in one pass where each search would take one."""

from typing import Final, final

from librt.strings import read_u16_le
from librt.vecs import vec
from mypy_extensions import i64, u8

_PAIRS: Final = 1 << 16


@final
class Needles:
    def __init__(self, needles: list[str]) -> None:
        self._characters = [each for each in needles if len(each) == 1]
        self._by_pair: dict[int, list[bytes]] = {}
        self._counts = vec[u8](bytes(_PAIRS))
        """For each pair of bytes, how many needles start with it."""
        for needle in {each.encode() for each in needles if len(each) > 1}:
            pair = int(read_u16_le(needle, 0))
            self._by_pair.setdefault(pair, []).append(needle)
            self._counts[pair] += 1

    def found_in(self, text: str, data: bytes) -> set[str]:
        """`data` is the text in UTF-8."""
        found = {each for each in self._characters if each in text}
        unseen = self._counts[:]
        for at in range(i64(len(data) - 1)):
            pair = i64(read_u16_le(data, at))
            if unseen[pair]:
                for needle in self._by_pair[pair]:
                    if _stands_at(needle, data, at) and needle.decode() not in found:
                        found.add(needle.decode())
                        unseen[pair] -= 1
        return found


def _stands_at(needle: bytes, data: bytes, start: i64) -> bool:
    size: i64 = len(needle)
    return start + size <= len(data) and all(needle[n] == data[start + n] for n in range(size))
