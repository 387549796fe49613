"""The audit of a ReadyToRun image, whose call sites are the safepoints of its GC info."""

from collections.abc import Sequence

from callsites.index.module import ModuleIndex
from callsites.isa.scan import Scan
from callsites.model.errors import DamagedDataError
from callsites.model.findings import Audit, Finding, Tally
from callsites.readytorun.gcinfo import GcInfo
from callsites.readytorun.image import ReadyToRunImage
from callsites.readytorun.methods import Method

Violation = tuple[str, int, str]
"""A rule, an offset in the method, and a message."""


def audit_module(name: str, index: ModuleIndex, rules: Sequence[str]) -> Audit:
    image, isa = index.binary.main, index.binary.isa
    assert isinstance(image, ReadyToRunImage)
    assert isa is not None
    findings: list[Finding] = []
    sites = calls = described = undecoded = 0
    memory, code = image.pe.memory, image.code
    for method in image.methods:
        scan = isa.scan(memory[method.start : method.end], method.start)
        returns = {branch.end - method.start for branch in scan.branches if branch.is_call}
        try:
            info = code.info(method.info_at)
            violations = _faults(method, info, scan, returns)
            sites += len(info.safepoints)
            described += sum([_is_covered(info, offset) for offset in returns])
        except DamagedDataError as error:
            violations = [("damaged-gcinfo", 0, str(error))]
        calls += len(returns)
        undecoded += scan.undecoded is not None
        for rule, offset, message in violations:
            if rule in rules:
                findings.append(
                    Finding(rule, "error", message, image.name_of(method), method.start + offset)
                )
    tally = Tally(len(image.methods), 0, sites, calls_in_code=calls, calls_described=described)
    producer = f"ReadyToRun, GcInfo {image.gcinfo_version}"
    skipped = []
    if undecoded:
        skipped.append(f"the rest of {undecoded:,} methods, from bytes that did not decode")
    return Audit(name, image.arch, findings, {producer: tally}, list(rules), skipped, 0, {})


def _is_covered(info: GcInfo, offset: int) -> bool:
    return offset in info.safepoints or any(start < offset <= end for start, end in info.ranges)


def _faults(method: Method, info: GcInfo, scan: Scan, returns: set[int]) -> list[Violation]:
    violations: list[Violation] = []
    length = method.end - method.start
    decoded = 1 << 32 if scan.undecoded is None else scan.undecoded - method.start
    if info.code_length != length:
        message = f"its GC info says {info.code_length} bytes, and the function table {length}"
        violations.append(("wrong-code-length", 0, message))
    for offset in info.safepoints:
        if offset not in returns and offset <= decoded:
            violations.append(
                ("safepoint-without-call", offset, f"the safepoint at +{offset} follows no call")
            )
    for offset in sorted({transition[0] for transition in info.transitions}):
        if (
            offset != length
            and offset < decoded
            and (not len(scan.starts) or scan.start_before(offset) != offset)
        ):
            message = f"liveness changes at +{offset}, inside an instruction"
            violations.append(("transition-inside-instruction", offset, message))
    return violations
