"""What the frames of a report say about their modules, and whether a binary agrees."""

import posixpath
import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Final, NamedTuple, final

from callsites.backtrace.code_points import CodePoint, code_point
from callsites.backtrace.found_by import SCANNING, SIGNAL, SYNTHESIS, UNWINDING_OR_SYNTHESIS
from callsites.index.module import ModuleIndex
from callsites.index.names import function_name, is_mangled, signature, symbol_stem
from callsites.languages.manglings import mangling_of
from callsites.model.addresses import FileAddress, within_call
from callsites.model.records import make_record
from callsites.model.report import Callers, ReportedFrame, Source, Stack

_PAGE: Final = 4096
_LONGEST_NAME: Final = 2048
_LINE_MODULUS: Final = 1 << 16  # GDB 13 keeps only these bits of an inlined call's line.
# Those of sanitizers' interceptors, and of glibc's internal aliases.
_DROPPED_PREFIX: Final = re.compile(r"_*(?:interceptor_(?:trampoline_)?|wrap_|GI_)?_*")
_FITS_PER_MISFIT: Final = 4  # Unwinders end in junk, and tools choose among aliases.


class Claim(NamedTuple):
    """What a frame says about the code at its address, wherever that is."""

    word: str | None
    """The unqualified name of its function."""
    symbol_offset: int | None
    file_name: str | None
    line: int | None
    is_statement_line: bool
    callers: Callers | None
    """How it gives its return address. None if it is known to have made no call."""
    may_be_pc: bool
    """The frame below has no name, and may be a signal's trampoline."""
    may_be_host: bool
    """It may be only the function into which the frame below was inlined."""
    may_be_tail_call: bool
    distance_below: int | None
    """From its address to that of the frame below, if they may be in one module."""


class Agreement(IntEnum):
    """How a binary's code at some address compares with a claim, the worst first."""

    OTHER_FUNCTION = 0
    OTHER_LINE = 1
    NO_CALL = 2
    SILENT = 3
    """The claim says nothing either way."""
    OTHER_STATEMENT = 4
    """The lines differ, as those of a statement and of its call now and then do."""
    FITS = 5
    SAME_LINE = 6

    @property
    def contradicts_source(self) -> bool:
        return self in (Agreement.OTHER_FUNCTION, Agreement.OTHER_LINE, Agreement.OTHER_STATEMENT)


@lru_cache(maxsize=65536)
def word_of(name: str | None) -> str | None:
    """A function's unqualified name, which a mangled symbol contains too."""
    if name is None or len(name) > _LONGEST_NAME:
        return None
    if method := re.search(r"[-+]\[\S+ \S+\]", name):  # In Objective-C, or a block within it.
        return method[0]
    name = function_name(name).replace("(anonymous namespace)", "")
    if operator := re.search(r"\boperator(\(\)|\W[^(]*)", name):
        return operator[0].rstrip()
    name = name.replace("->", "")  # In the types of Rust's functions.
    for _ in range(name.count("<")):
        name = re.sub(r"<[^<>]*>|\[[^\[\]]*\]", "", name)
    match = re.search(r"(?:^|::~?| )([A-Za-z_]\w*)(?:\.[\w.]+)?$", name.partition("(")[0][-200:])
    return match[1] if match else None


def spelling(name: str) -> str:
    """A name in a form on which the demanglers of GCC and LLVM agree."""
    name = re.sub(r"'(lambda|unnamed)\d*'|\{(lambda|unnamed)(?: type)?", r"\1\2", name)
    return re.sub(r"#\d+\}| ", "", name).replace("decltype(nullptr)", "std::nullptr_t")


def is_called(symbol: str, name: str) -> bool:
    """Whether a report's name, with or without its parameters, is that of a symbol."""
    names = (symbol_stem(symbol), signature(symbol), function_name(symbol))
    return spelling(name.partition(" [clone ")[0]) in map(spelling, names)


def has_word(symbol: str, word: str) -> bool:
    if word.startswith("operator") and not word.isidentifier():
        return word_of(symbol) == word
    if word.endswith("]"):
        return word in symbol
    if mangling_of(symbol) is not None:  # Swift's symbols abbreviate the words that they repeat.
        return word_of(symbol) == word
    if is_mangled(symbol):
        return f"{len(word)}{word}" in symbol
    stem = symbol_stem(symbol)
    return stem.endswith(word) and _DROPPED_PREFIX.fullmatch(stem[: -len(word)]) is not None


def claims_of(stack: Stack) -> list[Claim | None]:
    """One for each frame. Tail-call frames, guesses and frames without an address make none."""
    claims: list[Claim | None] = []
    below: ReportedFrame | None = None
    for frame in stack.frames:
        if frame.found_by is SYNTHESIS:
            claims.append(None)
            continue
        has_address = frame.address is not None or frame.file_address is not None
        is_trusted = has_address and frame.found_by is not SCANNING
        claims.append(_claim(frame, below, stack) if is_trusted else None)
        below = frame
    return claims


def _claim(frame: ReportedFrame, below: ReportedFrame | None, stack: Stack) -> Claim:
    source = frame.sources[-1] if frame.sources else Source()
    is_pc = stack.starts_at_pc if below is None else frame.found_by is SIGNAL
    callers = Callers.INSIDE_CALLS if frame.is_moved_back else stack.callers
    distance, may_be_pc = None, False
    if below is not None:
        is_alike = frame.within == below.within and frame.relative_to == below.relative_to
        is_same_module = is_alike and (len(frame.within) > 0 or frame.relative_to is not None)
        may_be_pc = not is_same_module and not (below.sources and below.sources[-1].function)
        if below.relative_to == frame.relative_to and below.address and frame.address:
            distance = below.address - frame.address
        elif is_same_module and below.file_address and frame.file_address:
            distance = below.file_address - frame.file_address
    # Another module's distance differs from run to run, and would spoil the memo.
    distance = distance if distance is None or abs(distance) < 1 << 30 else None
    file_name = source.file and posixpath.basename(source.file)
    is_statement_line = stack.has_statement_lines and len(frame.sources) == 1
    # fmt: off
    fields = (
        word_of(source.function), frame.symbol_offset, file_name, source.line, is_statement_line,
        None if is_pc else callers, may_be_pc, stack.may_hide_inlining,
        frame.found_by is UNWINDING_OR_SYNTHESIS, distance,
    )
    # fmt: on
    claim: Claim = make_record(Claim, fields)
    return claim


def is_same_build(verdicts: Sequence[Agreement], fewest_fits: int) -> bool:
    """Whether a binary with these verdicts on a report's frames is the one that ran."""
    counts = [0] * (Agreement.SAME_LINE + 1)
    for verdict in verdicts:
        counts[verdict] += 1
    if counts[Agreement.OTHER_STATEMENT] > counts[Agreement.SAME_LINE]:
        return False
    fits, misfits = sum(counts[Agreement.SILENT + 1 :]), sum(counts[: Agreement.SILENT])
    return fits >= max(fewest_fits, _FITS_PER_MISFIT * misfits)


@final
class Comparison:
    """Compares claims with one binary, and remembers the answers."""

    def __init__(self, index: ModuleIndex) -> None:
        self._index = index
        self._starts: set[int] = set()
        self.verdict = lru_cache(maxsize=65536)(self._verdict)
        self._was_named = lru_cache(maxsize=65536)(self._has_name)
        self._named_at = lru_cache(maxsize=65536)(self._find_named)

    @staticmethod
    def with_module(index: ModuleIndex) -> "Comparison":
        if Comparison not in index.memos:
            index.memos[Comparison] = Comparison(index)
        comparison: Comparison = index.memos[Comparison]
        return comparison

    def candidates(self, address: int, claim: Claim) -> list[FileAddress]:
        """The places in the file that have a run-time address's low bits, and the claimed name."""
        if claim.word is None:
            return []
        return self._named_at(address % _PAGE, claim.word, claim.symbol_offset)

    def is_candidate(self, address: FileAddress, claim: Claim) -> bool:
        """Whether `candidates` would give this place for a run-time address with its low bits."""
        return claim.word is not None and self._was_named(address, claim.word, claim.symbol_offset)

    def _find_named(self, low_bits: int, word: str, offset: int | None) -> list[FileAddress]:
        found = []
        for start, end in self._index.binary.code_ranges:
            addresses: Sequence[int] = range(start + (low_bits - start) % _PAGE, end + 1, _PAGE)
            if offset is not None and addresses:
                self._starts = self._starts or set(self._index.binary.layout.starts)
                starts = self._starts.intersection(range(addresses[0] - offset, end + 1, _PAGE))
                addresses = sorted(each + offset for each in starts if each + offset <= end)
            found += [FileAddress(at) for at in addresses if self._has_name(at, word, offset)]
        return found

    def _has_name(self, address: int, word: str, offset: int | None) -> bool:
        """A return address may also be the end of its function."""
        return self._has_symbol(address, word, offset) or self._ends(address, word, offset)

    def _has_symbol(self, address: int, word: str, offset: int | None = None) -> bool:
        piece = self._index.binary.layout.piece_at(address)
        if piece is None or offset not in (None, address - piece.start):
            return False
        return any(has_word(symbol.name, word) for symbol in piece.symbols)

    def _ends(self, address: int, word: str, offset: int | None) -> bool:
        piece = self._index.binary.layout.piece_at(within_call(address))
        if piece is None or piece.end != address or offset not in (None, address - piece.start):
            return False
        return self._has_symbol(piece.start, word)

    def _verdict(self, address: FileAddress, claim: Claim) -> Agreement:
        index, file = self._index, self._index.binary.main
        if not file.base_address <= address < file.end_address:
            return Agreement.OTHER_FUNCTION
        at_pc = code_point(index, address, True, False, False)
        is_moved, is_pc = claim.callers is Callers.INSIDE_CALLS, claim.callers is None
        is_open = claim.callers in (Callers.SAMPLED, Callers.EITHER)
        readings = (False, True) if is_open else (is_moved,)
        if claim.distance_below is not None:
            below = FileAddress(address + claim.distance_below)
            is_in_same = at_pc.function is not None and index.functions.at(below) is at_pc.function
            if below == address or (claim.may_be_host and is_in_same):
                return Agreement.SILENT
            callees = [code_point(index, below, False, False, moved) for moved in readings]
            is_pc = is_pc or any(each.is_signal_return for each in callees)
        if is_pc:
            return self._of_source(at_pc, claim)
        codes = [code_point(index, address, False, False, moved) for moved in readings]
        verdict = max(self._of_caller(code, claim) for code in codes)
        if claim.may_be_pc and verdict < Agreement.SILENT:
            return max(verdict, self._of_source(at_pc, claim))
        return verdict

    def _of_caller(self, code: CodePoint, claim: Claim) -> Agreement:
        verdict = self._of_source(code, claim)
        if verdict < Agreement.SILENT or code.is_signal_return:
            return verdict
        if code.follows_call() or (claim.may_be_tail_call and code.is_in_tail_jump()):
            return max(verdict, Agreement.FITS) if verdict is Agreement.SILENT else verdict
        return Agreement.NO_CALL if code.follows_no_call() else verdict

    def _of_source(self, code: CodePoint, claim: Claim) -> Agreement:
        function, word = code.function, claim.word
        if code.is_signal_return or word is None:
            return Agreement.SILENT
        if function is None:  # A stub, or code without bounds, has no name to give.
            has_names = self._index.binary.layout.has_symbols and not code.is_stub()
            return Agreement.OTHER_FUNCTION if has_names else Agreement.SILENT
        if not function.symbols:
            return Agreement.SILENT
        is_named = any(self._has_symbol(each, word) for each in (code.instruction, code.address))
        if not is_named and all(word_of(source.function) != word for source in code.sources()):
            # `dladdr` names code that has no dynamic symbol after the stub of an import before it.
            imports = () if claim.symbol_offset is None else self._index.binary.imported_names
            is_import = any(has_word(name, word) for name in imports)
            return Agreement.SILENT if is_import else Agreement.OTHER_FUNCTION
        # Folded twins have several sets of lines at one address, and each tool picks its own.
        if claim.line is None or code.twins():
            return Agreement.FITS
        lines = [
            source.line % _LINE_MODULUS
            for source in code.sources()
            if source.line and posixpath.basename(source.file or "") == claim.file_name
        ]
        if not lines:
            return Agreement.FITS
        if claim.line % _LINE_MODULUS in lines:
            return Agreement.SAME_LINE
        if not claim.is_statement_line:
            return Agreement.OTHER_LINE
        # An instruction at random is often of another line than its statement, but a call seldom.
        return Agreement.FITS if code.instruction == code.address else Agreement.OTHER_STATEMENT
