"""What a scanner finds in a run of code."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from callsites.model.addresses import ADDRESS_SPACE_END

# What the last instruction, padding aside, does.
ONLY_PADDING: Final = 0
RUNS_ON: Final = 1
CALLS: Final = 2
STOPS: Final = 3


_MOST_BLOCKS: Final = 4

NO_REGISTER: Final = -1


@final
class Operand:
    """`base + index * scale + displacement`, or the pointer there. Registers have DWARF numbers."""

    def __init__(self, base: int, is_memory: bool) -> None:
        self.base = base
        self.is_memory = is_memory
        self.index = NO_REGISTER
        self.scale = 1
        self.displacement = 0


@final
class Branch:
    """A call, or a jump that may leave the run."""

    def __init__(self, address: int, end: int, is_call: bool, target: int | None) -> None:
        self.address = address
        self.lead = address
        """Where it starts, with an instruction before it that only builds its target."""
        self.end = end
        self.is_call = is_call
        self.target = target
        """Where a direct branch goes."""
        self.is_conditional = False
        self.slot: int | None = None
        """Where an indirect branch reads its target, if that is a fixed address."""
        self.is_disguised_as_return = False
        """It stores its target on the stack and returns to it, as a retpoline does."""
        self.operand: Operand | None = None
        """How any other indirect branch finds its target, if registers and memory tell."""
        self.is_patched = False
        """A table of patches puts it there or changes it, so the compiler knows nothing of it."""


@final
class Scan:
    def __init__(self) -> None:
        self.branches: list[Branch] = []
        self.starts = vec[i64]()
        """The offset of each instruction."""
        self.labels = vec[i64]()
        """The offsets to which its own direct jumps go."""
        self.label_sources = vec[i64]()
        self.resumptions = vec[i64]()
        """The offsets at which code starts again, after an instruction that does not run on."""
        self.ending = ONLY_PADDING
        self.undecoded: int | None = None
        """The address of the bytes that stopped the scan. Nothing is known from there on."""

    def start_before(self, offset: int) -> int:
        """The offset of the last instruction that starts at or before this one."""
        low, high = 0, len(self.starts)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.starts[middle] <= offset else (low, middle)
        return int(self.starts[low]) if high else 0

    def labels_from_outside(self, start: int, end: int) -> list[int]:
        """The offsets in a stretch to which the run's other instructions jump."""
        return [
            int(self.labels[n])
            for n in range(len(self.labels))
            if start <= self.labels[n] < end and not start <= self.label_sources[n] < end
        ]

    def last_join(self, offset: int) -> tuple[list[tuple[int, int]], list[int]]:
        """The way back from an offset to the nearest label to which several instructions lead.

        It is the first and last offset of each block, and then come those instructions, or none if
        there is no such label.
        """
        blocks: list[tuple[int, int]] = []
        for _ in range(_MOST_BLOCKS):
            label, sources = self.block_of(offset)
            blocks.append((label, offset))
            if len(sources) != 1:
                return blocks, sources
            offset = sources[0]
        return blocks, []

    def is_reached_around(self, offset: int, avoided: list[tuple[int, int]]) -> bool:
        """Whether a path from the run's start is seen to come to an offset, outside some ranges."""
        pending, seen = [offset], {offset}
        while pending and len(seen) < _MOST_BLOCKS:
            last = pending.pop()
            label, sources = self.block_of(last)
            if not any(start <= last and label < end for start, end in avoided):
                if label == 0:
                    return True
                pending += [each for each in sources if each not in seen]
                seen.update(sources)
        return False

    def block_of(self, offset: int) -> tuple[int, list[int]]:
        """The last label at or before an offset, and the instructions that lead to it."""
        label: i64 = 0
        for each in self.labels:
            if label < each <= offset:
                label = each
        count = len(self.labels)
        sources = [int(self.label_sources[n]) for n in range(count) if self.labels[n] == label]
        if label and not any(each == label for each in self.resumptions):
            sources.append(self.start_before(label - 1))
        return label, sources

    def unreached(self, address: int) -> list[int]:
        """Where only an indirect jump, an exception or a jump from outside can start code."""
        labels = {int(label) for label in self.labels}
        return [address + int(at) for at in self.resumptions if int(at) not in labels]


@final
class MentionList:
    """Places in a module's code, and beside each the place that mentions it."""

    def __init__(self) -> None:
        self.targets = vec[i64]()
        self.sources = vec[i64]()

    def add(self, source: i64, target: i64) -> None:
        self.sources = append(self.sources, source)
        self.targets = append(self.targets, target)


@final
class Mentions:
    """A superset of the places in a module's code that its instructions and its data name.

    Addresses count from `low`, the start of that code, so that they are machine integers.
    """

    def __init__(
        self, low: int, high: int, starts: bytes, offset_table: int | None, is_fixed: bool
    ) -> None:
        self.low = low
        self.size: i64 = high - low
        self._starts = starts
        """A bit for each byte: whether a function, a part of one or a stub may start there."""
        self.offset_table = offset_table
        """What large-model code adds to a 64-bit constant to make an address."""
        self.is_fixed = is_fixed
        """The module is not relocated, so a plain constant may be an address."""
        self.branches = MentionList()
        """Direct jumps, and direct calls into the middle of a function."""
        self.called = vec[i64]()
        self.pointers = MentionList()
        """Addresses that code computes, or that data holds in some form."""
        self.data_start: i64 = 0
        self.data_end: i64 = 0
        self.bound_start: i64 = 0
        self.bound_end: i64 = 0
        """Around the data that only the loader writes: tables of imports and of pointers."""
        self.addressed = vec[i64]()
        """The words of data, by number, whose own address is taken."""
        self.accesses = MentionList()
        """Instructions that may write a word of data, read a constant one, or jump through one."""

    def is_start(self, target: i64) -> bool:
        return 0 <= target < self.size and i64(self._starts[target >> 3]) >> (target & 7) & 1 != 0

    def add_jump(self, source: i64, target: i64) -> None:
        if 0 <= target < self.size:
            self.branches.add(source, target)

    def add_call(self, source: i64, target: i64) -> None:
        if self.is_start(target):
            self.called = append(self.called, target)
        else:
            self.add_jump(source, target)

    def add_pointer(self, source: i64, target: i64) -> None:
        if 0 <= target < self.size:
            self.pointers.add(source, target)

    def add_guess(self, source: i64, target: i64) -> None:
        """For bytes that are an address only if they happen to be read in one way."""
        if self.is_start(target):
            self.pointers.add(source, target)

    def add_data_address(self, target: i64) -> None:
        if self.data_start <= target < self.data_end:
            self.addressed = append(self.addressed, (target - self.data_start) >> 3)

    def add_access(self, source: i64, target: i64, is_plain_read: bool) -> None:
        is_bound = self.bound_start <= target < self.bound_end
        if is_bound or (not is_plain_read and self.data_start <= target < self.data_end):
            self.accesses.add(source, target - self.data_start)

    def offset_of(self, address: int) -> i64:
        """-1 for an address outside the code."""
        is_in_range = 0 <= address < 1 << 61  # To divide by a long number is slow.
        target = (address if is_in_range else address % ADDRESS_SPACE_END) - self.low
        return target if 0 <= target < int(self.size) else -1
