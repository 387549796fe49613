"""What a rule is made of."""

from __future__ import annotations

from collections.abc import Callable
from typing import final

from callsites.dwarf.call_sites import CallParameter
from callsites.isa.scan import Branch
from callsites.model.findings import Severity
from callsites.verify.routines import AuditedSite, Routine


@final
class Violation:
    """What a rule reports about a site, a branch that has none, or else the routine."""

    def __init__(
        self,
        message: str,
        site: AuditedSite | None = None,
        branch: Branch | None = None,
        expression: bytes | None = None,
        register: int = -1,
        parameter: CallParameter | None = None,
    ) -> None:
        self.parameter = parameter
        self.expression = expression
        """The one at fault, if any."""
        self.register = register
        """The one that the expression should not have used, if any."""
        self.message = message
        self.site = site
        self.branch = branch if site is None else site.branch


def missing_entries(routine: Routine, is_call: bool) -> list[Violation]:
    """One for each call, or each tail call, that has no entry."""
    kind = "call" if is_call else "tail call"
    violations: list[Violation] = []
    for branch in routine.lacking_entries(is_call):
        callee = routine.code.callee_name(branch)
        what = f"the {kind} to {callee}" if callee else f"an indirect {kind}"
        violations.append(Violation(f"{what} has no entry", branch=branch))
    return violations


@final
class Rule:
    def __init__(
        self,
        check: Callable[[Routine, list[Violation]], None] | None,
        *,
        name: str,
        group: str,
        severity: Severity,
        clause: str,
        summary: str,
        reason: str,
        example: str,
        needs_code: bool = False,
    ) -> None:
        self.check = check
        """Appends the violations of one routine. None for a rule that the audit itself applies."""
        self.name = name
        self.group = group
        self.severity = severity
        self.clause = clause
        """The part of DWARF 5 that it rests on."""
        self.summary = summary
        self.reason = " ".join(reason.split())
        self.example = example
        self.needs_code = needs_code

    def apply(self, routines: list[Routine]) -> list[tuple[Routine, Violation]]:
        found: list[tuple[Routine, Violation]] = []
        violations: list[Violation] = []
        for routine in routines:
            if self.check is not None:
                self.check(routine, violations)
            if violations:
                found += [(routine, violation) for violation in violations]
                violations.clear()
        return found
