"""Holds a backtrace, as `--format json` prints it, to the truth about a crash."""

from functools import cache
from itertools import pairwise

from random_programs import verdicts
from random_programs.claims import claims_of, judge_claim
from random_programs.verdicts import Verdict, best, counted, fault

_MADE_UP = ("OUTLINED_FUNCTION", "__interceptor_trampoline", "_start")


def judge(crash, frames, unnamed=(), report=None):
    """The faults in one thread's frames, and counts of what was checked.

    `report` is the text that they were read from, if another tool walked the stack. What that tool
    got wrong is not held against `callsites`.
    """
    truth = crash["frames"]
    claims = claims_of(frames, () if report is None else crash["module_starts"])
    physical = [n for n, claim in enumerate(claims) if claim.frame["kind"] == "physical"]
    addresses = [claims[n].address for n in physical]
    true = [frame["address"] for frame in truth]
    if report is not None:
        addresses = _undo_conventions(addresses, true)
    depths = _align(addresses, true)
    verdict = _judge_walk(crash, [claims[n] for n in physical], depths, report)

    for n, depth in zip(physical, depths, strict=True):
        is_ours = report is None or "module_offset" in claims[n].frame
        if depth is not None and truth[depth]["runs"] and is_ours:
            verdict += judge_claim(claims[n], truth[depth]["runs"][-1], crash, unnamed)
    for (n, depth), (caller, caller_depth) in pairwise(zip(physical, depths, strict=True)):
        between = claims[n + 1 : caller]
        if depth is not None and caller_depth == depth + 1:
            erased = truth[depth]["runs"][-2::-1]
            verdict += _judge_between(claims[n], between, erased, crash, unnamed)
        elif caller_depth == 0:
            # The frames of a crash handler. The code that it interrupted called nothing.
            verdict += _judge_between(claims[n], between, [], crash, unnamed)
        elif depth is not None and depth + 1 < len(truth):
            verdict += counted(*("tail calls not judged" for c in between if c.address is not None))
    return verdict


def _undo_conventions(addresses, true):
    """The addresses that a report meant by those that it printed."""
    # Sanitizers subtract one, even where a signal interrupted the code.
    meant = [a + 1 if a and a not in true and a + 1 in true else a for a in addresses]
    # GDB prints no address for a pc at the start of a line.
    return [true[0], *meant[1:]] if meant[:1] == [None] else meant


def _align(shown, true):
    """For each address shown, its depth in the true stack or None, with as many found as can be."""

    @cache
    def rest(index, depth):
        if index == len(shown):
            return ()
        options = [(None, *rest(index + 1, depth))]
        if shown[index] in true[depth:]:
            found = true.index(shown[index], depth)
            options.insert(0, (found, *rest(index + 1, found + 1)))
        return min(options, key=lambda depths: depths.count(None))

    return rest(0, 0)


def _judge_walk(crash, physical, depths, report):
    truth = crash["frames"]
    verdict = counted(*("physical frames" for depth in depths if depth is not None))
    known = len(truth)
    if crash["way"] == "smash":
        # The overflow may have hit any return address from the smasher's own outwards.
        known = 1 + next(n for n, f in enumerate(truth) if f["runs"] and f["runs"][-1]["names"])
    lost = [
        depth
        for depth in range(known)
        if depth not in depths and (report is None or _is_printed(truth[depth]["address"], report))
    ]
    if lost:
        runs = truth[lost[0]]["runs"]
        name = runs[-1]["symbols"][0] if runs and runs[-1]["symbols"] else "no known function"
        text = f"{len(lost)} of {len(truth)} physical frames, from #{lost[0]} in {name}"
        verdict += fault(verdicts.LOST_FRAME, text)
    if report is None:
        for claim, depth in zip(physical, depths, strict=True):
            if depth is None:
                return verdict + fault(verdicts.FALSE_FRAME, f"physical {claim} was on no stack")
            if depth >= known - 1:
                break
    return verdict


def _is_printed(address, report):
    """Sanitizers print a return address less one."""
    rows = [row for row in report.splitlines() if "#" in row or row.endswith("]")]
    return address > 0 and any(f"{n:x}" in row for n in (address, address - 1) for row in rows)


def _is_dispensable(run):
    """Whether the compiler made this code up, so that leaving it out loses no function."""
    if any(symbol.startswith(_MADE_UP) for symbol in run["symbols"]):
        return True
    return any(reading["is_prelude"] for reading in run["readings"])


def _shows(claim, run):
    """Whether a tail-call frame stands at the run's entry, or in the very jump that ended it."""
    return claim.address == run["entry"] or 0 <= claim.address - run["last"] < run["last_size"]


def _describe(run):
    return "/".join(run["names"] or run["symbols"][:1]) or f"the function at {run['entry']:#x}"


def _judge_between(callee, claims, erased, crash, unnamed):
    """The tail calls and gaps above one physical frame. Both lists are innermost first."""
    context = f"above {callee} ran [{', '.join(map(_describe, erased))}]"

    def misplaced(kind, text):
        return counted("misplaced") + fault(kind, f"{text}: {context}")

    @cache
    def rest(shown, done):
        """The best reading of the claims from `shown` on, against the runs from `done` on."""
        options = []
        if done < len(erased):
            run, loss = erased[done], Verdict()
            if not _is_dispensable(run):
                loss = misplaced(verdicts.SILENT_LOSS, f"no gap stands for {_describe(run)}")
            options.append(loss + rest(shown, done + 1))
        if shown == len(claims):
            return options[0] if options else Verdict()
        claim = claims[shown]
        if claim.frame["kind"] == "gap":
            is_certain = claim.frame["missing"] == "certain"
            gap = counted("certain gaps") if is_certain else Verdict()
            empty = gap
            if is_certain:
                empty += misplaced(verdicts.FALSE_GAP, f"certain gap ({claim.frame['reason']})")
            options.append(empty + rest(shown + 1, done))
            options += [gap + rest(shown + 1, n) for n in range(done + 1, len(erased) + 1)]
        else:
            frame = counted("tail-call frames")
            if done < len(erased) and _shows(claim, erased[done]):
                found = frame + judge_claim(claim, erased[done], crash, unnamed)
                if not _is_dispensable(erased[done]):
                    found += counted("recovered")
                options.insert(0, found + rest(shown + 1, done + 1))
            false = misplaced(verdicts.FALSE_FRAME, f"tail call {claim} is not one that ran here")
            options.append(frame + false + rest(shown + 1, done))
        return best(options)

    return rest(0, 0) + counted(*("erased" for run in erased if not _is_dispensable(run)))


def judge_likely(crash, frames):
    """Counts the frames that `--likely` adds as right or wrong, by whether they ran there."""
    truth, claims = crash["frames"], claims_of(frames)
    addresses = [claim.address for claim in claims if claim.frame["kind"] == "physical"]
    depths = iter(_align(addresses, [frame["address"] for frame in truth]))
    verdict, erased = Verdict(), None
    for claim in claims:
        if claim.frame["kind"] == "physical":
            depth = next(depths)
            erased = None if depth is None else truth[depth]["runs"][:-1]
        elif claim.frame.get("evidence") == "likely" and erased is not None:
            is_right = any(_shows(claim, run) for run in erased)
            verdict += counted("likely right" if is_right else "likely wrong")
    return verdict
