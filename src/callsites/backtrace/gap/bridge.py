"""From the solver's answer for one gap to the frames that go there."""

from typing import TYPE_CHECKING, NamedTuple, final

from callsites.backtrace.gap.explanation import explain
from callsites.backtrace.options import Options
from callsites.index.destinations import INDIRECT_CALL
from callsites.index.functions import Function
from callsites.index.merges import is_merged
from callsites.index.symbolize import (
    describe_function,
    label,
    name_of_declaration,
    name_of_symbol,
)
from callsites.index.transfers import Body, Transfer
from callsites.model import limits
from callsites.model.addresses import FileAddress, within_call
from callsites.model.frames import Evidence as Grade
from callsites.model.frames import Gap, GapReason
from callsites.model.report import Source
from callsites.tailcall.program import EdgeLabel, Program
from callsites.tailcall.solver import Link, Node, SearchLimitError, Solution

if TYPE_CHECKING:
    from callsites.backtrace.dump.evidence import MemoryEvidence


_MAY_BE_PART = "a jump to a function, or to a part of the same one"


class Identified(NamedTuple):
    """What the call that entered a body tells about its name."""

    name: Source | None = None
    """Set if the body was entered as another of its folded twins than its DWARF describes."""
    is_settled: bool = False


class Erased(NamedTuple):
    """A tail-call frame, before it is given a run-time address."""

    function: Function
    address: FileAddress
    sources: list[Source]
    evidence: Grade
    identified: Identified
    jump: Transfer | None


class Bridge(NamedTuple):
    """What stands between two physical frames, innermost first."""

    items: list[Erased | Gap]
    explanation: tuple[str, ...] = ()
    callee: Identified = Identified()
    is_doubtful: bool = False
    """More knowledge of where calls and jumps went could settle more."""
    has_path: bool = False
    needs_callers: bool = False
    """A target that is not known comes from an argument, which a frame above may settle."""
    looping: tuple[Node, ...] = ()
    """The functions that may have jumped to themselves, with other arguments."""


def unbridged(gap: Gap) -> Bridge:
    return Bridge([gap], (f"not searched: {gap.reason}",))


@final
class Bridges:
    """A memo for one program. An answer depends on nothing but its key."""

    def __init__(self, program: Program, options: Options) -> None:
        self.program = program
        self._options = options
        self.with_callers: dict[object, Bridge] = {}
        """The gaps of reports, by the frames above them that were asked as well."""
        self._known: dict[tuple[Function | None, int, Node], Bridge] = {}

    def between(
        self,
        caller: Function,
        return_address: FileAddress,
        running: Node,
        evidence: "MemoryEvidence | None" = None,
    ) -> Bridge:
        if evidence is not None:
            proven = self.without_guesses()._from_files(caller, return_address, running)
            if not proven.is_doubtful:
                return proven
            informed = self._search(caller, evidence.call(), running, evidence)
            # Evidence that leaves no path is false: a register was not saved as the tables say.
            if informed.has_path:
                return informed
        return self._from_files(caller, return_address, running)

    def without_guesses(self) -> "Bridges":
        """Its answers cost less, and are the same as these unless they are doubtful."""
        return bridges_of(self.program, self._options._replace(likely=False, shows_gaps=False))

    def from_outside(self, running: Function) -> Bridge | None:
        """Code that is in no known module can enter only a function whose address is taken."""
        key = (None, 0, running)
        if key not in self._known:
            self._known[key] = self._search(None, Transfer(None, (INDIRECT_CALL,)), running)
        bridge = self._known[key]
        return bridge if any(isinstance(item, Erased) for item in bridge.items) else None

    def _from_files(self, caller: Function, return_address: FileAddress, running: Node) -> Bridge:
        key = (caller, return_address, running)
        bridge = self._known.get(key)
        if bridge is None:
            body = self.program.module_of(caller).body(caller)
            call = body.call_returning_to(return_address)
            if call is not None:
                bridge = self._search(caller, call, running)
            elif _is_planted(body):
                bridge = unbridged(Gap("possible", "the start of a context"))
            elif body.is_decoded(within_call(return_address)):
                bridge = unbridged(Gap("possible", GapReason.NO_CALL))
            else:
                bridge = unbridged(Gap("possible", "nothing describes the call"))
            self._known[key] = bridge
        return bridge

    def _search(
        self,
        caller: Function | None,
        call: Transfer,
        running: Node,
        evidence: "MemoryEvidence | None" = None,
    ) -> Bridge:
        narrow = None if evidence is None else evidence.jump
        try:
            proven = self.program.solve(call, running, narrow)
            if evidence is not None and not evidence.holds_for(proven):
                proven = self.program.solve(call, running, narrow)
        except SearchLimitError:
            return unbridged(Gap("possible", "the search is over the limit"))
        likely = proven
        wants_guess = self._options.shows_gaps or self._options.likely
        if wants_guess and any(link.doubtful for link in proven.links):
            likely = self.program.guess(call, running, len(proven.links), narrow)
        explanation = explain(caller, running, proven, likely) if self._options.explain else ()
        if not proven.links:
            return Bridge([self._no_path(caller, running, proven)], explanation)

        items: list[Erased | Gap] = []
        entered = Identified()
        for link in proven.links:
            guessed = _span(likely, link)
            links = guessed if self._options.likely and len(guessed) > 1 else [link]
            for step in links:
                is_proven = step.source is link.source
                if isinstance(step.source, Function) and self._enters_own_part(step):
                    name = entered.name or describe_function(step.source)
                    twins = self.program.module_of(step.source).twins.of(step.source)
                    is_settled = entered.is_settled or not twins
                    entered = Identified() if step.between else Identified(name, is_settled)
                    items += [Gap("possible", _MAY_BE_PART)] if step.between else []
                    continue
                if isinstance(step.source, Function) and self._may_be_one(step):
                    items.append(Gap("possible", _MAY_BE_PART, (label(step.source),)))
                elif isinstance(step.source, Function):
                    shown = link if is_proven else step
                    items.append(
                        _erased(
                            self.program.module_of(step.source).body(step.source),
                            shown,
                            is_proven,
                            entered,
                        )
                    )
                if step.between:
                    gap = _gap(step, guessed if step is link else [])
                    items.append(gap if self._is_plain(step) else gap._replace(missing="possible"))
                entered = self._identify(step, caller)
            # A guess may settle which functions ran, but it cannot prove that no others did.
            if links != [link] and not any(step.between for step in links):
                items.append(_gap(link, [])._replace(missing="possible", candidates=()))
        looping = tuple(
            [
                node
                for node, edges in proven.considered.items()
                if any(node in e.targets for e in edges)
            ]
        )
        is_doubtful = any(link.between or len(link.edges) > 1 for link in proven.links)
        return Bridge(
            items[::-1],
            explanation,
            entered,
            is_doubtful,
            True,
            self._needs_callers(proven),
            looping,
        )

    def _needs_callers(self, proven: Solution[EdgeLabel]) -> bool:
        for link in proven.links:
            transfer = link.doubtful.label.transfer if link.doubtful is not None else None
            if transfer is not None and transfer.owner and transfer.branch:
                body = self.program.module_of(transfer.owner).body(transfer.owner)
                if body.origin_of_target(transfer.branch).is_from_caller:
                    return True
        return False

    def _no_path(
        self, caller: Function | None, running: Node, searched: Solution[EdgeLabel]
    ) -> Gap:
        """That no path exists is a claim too, and holds only for code that we understand."""
        nodes = [caller, running, *searched.considered]
        for node in nodes:
            if isinstance(node, Function):
                module = self.program.module_of(node)
                if not module.is_compiled(node) or module.functions.is_fragment(node.entry):
                    return Gap("possible", "code that may be entered or left in ways that we miss")
        return Gap("certain", GapReason.NO_PATH)

    def _is_plain(self, link: Link[EdgeLabel]) -> bool:
        """Whether a function that must have run on the way is surely a frame that is missing.

        It may be a shared part's owner, or a stretch of a runtime's code that is no function.
        """
        nodes = [link.source, *link.between]
        functions = [node for node in nodes if isinstance(node, Function)]
        is_compiled = all(self.program.module_of(each).is_compiled(each) for each in functions[:2])
        return is_compiled and not self._is_part(link.target)

    def _is_part(self, node: Node) -> bool:
        if not isinstance(node, Function):
            return False
        return self.program.module_of(node).functions.is_shared_part(node.entry)

    def _enters_own_part(self, link: Link[EdgeLabel]) -> bool:
        return self._is_part(link.target) and any(link.target in e.targets for e in link.edges)

    def _may_be_one(self, link: Link[EdgeLabel]) -> bool:
        """Whether the link's target may be only a part that was split off its source."""
        source, target = link.source, link.target
        if not isinstance(source, Function) or not isinstance(target, Function):
            return False
        functions = self.program.module_of(target).functions
        return source.binary is target.binary and functions.may_be_part_of(target, source)

    def _identify(self, link: Link[EdgeLabel], caller: Function | None) -> Identified:
        """Of folded twins, the call site's origin picks the name."""
        source = link.source if isinstance(link.source, Function) else caller
        target = link.target
        if source is None or not isinstance(target, Function):
            return Identified()
        module, twins = self.program.module_of(source), self.program.module_of(target).twins
        # The DWARF of a folded caller describes only one of its twins.
        if link.between or len(link.edges) != 1 or not twins.of(target) or module.twins.of(source):
            return Identified()
        if _may_be_speculated(module.body(source), target):
            return Identified()
        origin = module.body(source).origin_of(link.edges[0].label.transfer)
        twin = twins.named_by(target, origin) if origin and origin.is_function else None
        if origin is None or twin is None:
            return Identified()
        name, dwarf = name_of_symbol(twin), module.binary.dwarf
        if name.function == label(target):
            return Identified(is_settled=True)
        file = dwarf.file_of(origin) if dwarf and origin.is_definition else None
        name = name if name.symbol else name_of_declaration(origin)
        return Identified(name._replace(file=file), is_settled=True)


def bridges_of(program: Program, options: Options) -> Bridges:
    key = (Bridges, options.likely, options.explain, options.shows_gaps)
    bridges: Bridges | None = program.memos.get(key)
    if bridges is None:
        bridges = program.memos[key] = Bridges(program, options)
    return bridges


def _is_planted(body: Body) -> bool:
    planted = body.module.conventions.at(body.function.entry).planted
    return any(symbol.name in planted for symbol in body.function.symbols)


def _may_be_speculated(caller: Body, target: Function) -> bool:
    """Whether a direct call may stand for an indirect one whose pointer equals the target.

    The pointers to all twins are equal, so such a call's origin is only the compiler's guess.
    """
    references = target.binary.references
    if references is not None and not references.is_taken(target.entry):
        return False
    return any(branch.target is None and branch.slot is None for branch in caller.branches)


def _span(likely: Solution[EdgeLabel], link: Link[EdgeLabel]) -> list[Link[EdgeLabel]]:
    """The links of the likely chain that cover one link of the proven chain."""
    sources = [step.source for step in likely.links]
    targets = [step.target for step in likely.links]
    if link.source not in sources or link.target not in targets:
        return []
    return likely.links[sources.index(link.source) : targets.index(link.target) + 1]


def _erased(body: Body, link: Link[EdgeLabel], is_proven: bool, entered: Identified) -> Erased:
    function = body.function
    taken = link.edges[0].label.transfer if len(link.edges) == 1 else None
    jump = taken and taken.address
    if entered.name is not None:
        sources = [entered.name]
    elif jump is not None and not is_merged(body, jump):
        sources = body.module.describe_call(jump)
    else:
        sources = [describe_function(function)]
    address = FileAddress(function.entry if jump is None else jump)
    return Erased(function, address, sources, "proven" if is_proven else "likely", entered, taken)


def _gap(link: Link[EdgeLabel], guessed: list[Link[EdgeLabel]]) -> Gap:
    likely = [step.source for step in reversed(guessed[1:]) if isinstance(step.source, Function)]
    nodes = [node for step in reversed(guessed) for node in step.between] + link.between
    others = [node for node in nodes if isinstance(node, Function) and node is not link.target]
    candidates = list(dict.fromkeys(likely + others))[: limits.GAP_CANDIDATES]
    return Gap(
        "certain" if link.needs_more else "possible",
        _reason(link),
        tuple(label(function) for function in candidates),
        tuple(label(function) for function in likely),
    )


def _reason(link: Link[EdgeLabel]) -> str:
    if link.doubtful is not None and link.doubtful.label.doubt is not None:
        return link.doubtful.label.doubt
    return "cycle" if link.target in link.between else GapReason.SEVERAL_PATHS
