"""Holds what one frame says, its names, lines and arguments, to the run of code that it shows."""

import re
from itertools import combinations, groupby
from pathlib import PurePath
from typing import NamedTuple

from random_programs import verdicts
from random_programs.pairing import is_thunk
from random_programs.stacks import generated_name
from random_programs.verdicts import Verdict, best, counted, fault


class Claim(NamedTuple):
    """A frame or a gap of the JSON output."""

    frame: dict
    inlined: list[dict]
    """The frames inlined into it, outermost first."""
    address: int | None

    def __str__(self):
        name = self.frame.get("function", "a function")
        return f"{name} at {self.frame.get('module_offset', self.frame.get('address'))}"


def claims_of(frames, module_starts=()):
    """With `module_starts`, by name, a tail call is placed by its offset in its module.

    A text report does not tell where a library lay that has no frame in it.
    """
    claims, inlined = [], []
    for frame in frames:
        if frame["kind"] == "inlined":
            inlined.insert(0, frame)
            continue
        address = int(frame["address"], 16) if "address" in frame else None
        if frame["kind"] == "tail_call" and frame.get("module") in module_starts:
            address = module_starts[frame["module"]] + int(frame["module_offset"], 16)
        claims.append(Claim(frame, inlined, address))
        inlined = []
    return claims


def judge_claim(claim, run, crash, unnamed):
    """`unnamed` lists the functions whose names are nowhere in the files that `callsites` gets."""
    if "function" not in claim.frame:
        return Verdict()
    if not run["names"]:
        return _judge_foreign_name(claim, run)
    return best(
        _judge_reading(claim, run, reading, crash["activations"], unnamed)
        for reading in run["readings"]
    )


def _plain(name):
    """A name without the marks by which libc's symbols differ from its debug information."""
    return re.sub(r"^(__GI_)?_*(libc_|interceptor_)?|\..*|\(.*", "", name)


def _judge_foreign_name(claim, run):
    """Code that we did not generate is known only by its symbols."""
    # On arm64 the start-up code reaches `main` by a jump that has only a label.
    if not run["symbols"] or claim.frame["function"] == "__wrap_main":
        return Verdict()
    frame = claim.frame
    given = [frame["function"], frame.get("symbol", ""), *frame.get("folded_with", ())]
    if set(map(_plain, given)) & set(map(_plain, run["symbols"])):
        return counted("names")
    return counted("names") + fault(verdicts.FALSE_NAME, f"{claim} is {run['symbols'][0]}")


def _judge_reading(claim, run, reading, activations, unnamed):
    held = activations[reading["first"] : reading["last"] + 1]
    ran, name = held[0]["name"], generated_name(claim.frame["function"])
    verdict = counted("names")
    if name != ran:
        is_marked = ran in map(generated_name, claim.frame.get("folded_with", ()))
        is_this_code = name in run["names"] or name in held[0]["lines"]
        if is_this_code and ran in unnamed:
            verdict += counted("twins that no file names")
        elif not is_this_code or not (is_marked or reading["is_delegate"]):
            remark = "" if ran in run["names"] else ", which has no symbol here"
            return verdict + fault(verdicts.FALSE_NAME, f"{claim}: what ran is {ran}{remark}")
        if name not in held[0]["lines"]:
            # The same code by chance. Its lines and parameters have no counterpart.
            return verdict

    is_adjusting = is_thunk(run["symbols"])
    verdict += _judge_arguments(claim, held, ignores_this=is_adjusting)
    options = []
    for outer, *inlined in ([claim.frame, *claim.inlined], _without_repeats(claim, held)):
        # Code that only leads up to the function's body has no line of the route.
        has_line = not reading["goes_on"] and not (is_adjusting and outer is claim.frame)
        options.append(_judge_places(claim, outer if has_line else None, inlined, held))
    return verdict + best(options)


def _without_repeats(claim, held):
    """The frame and those inlined into it, with the innermost of each row that share a body.

    A function's body shows as inlined into its own thunk, its twin, or the half that GCC split off.
    """
    twins = {name: min(each["lines"]) for each in held for name in each["lines"]}

    def body(frame):
        return twins.get(generated_name(frame.get("function", "")), id(frame))

    return [list(row)[-1] for _, row in groupby([claim.frame, *claim.inlined], body)]


def _judge_places(claim, outer, inlined, held):
    """The line of the outer frame, if given, and the names and lines of those inlined into it."""
    names = [generated_name(frame.get("function", "")) for frame in inlined]
    options = []
    # Recursion that became a loop has several activations in one frame.
    starts = [n for n, each in enumerate(held) if each["name"] in held[0]["lines"]]
    for start in starts:
        for chosen in combinations(held[start + 1 :], len(inlined)):
            if all(name == each["name"] for name, each in zip(names, chosen, strict=True)):
                verdict = _judge_line(claim, outer, held[start]) if outer else Verdict()
                for frame, activation in zip(inlined, chosen, strict=True):
                    verdict += counted("inlined frames") + _judge_line(claim, frame, activation)
                    verdict += _judge_values(claim, frame, activation["arguments"])
                options.append(verdict)
    if options:
        return best(options)
    is_physical = claim.frame["kind"] == "physical"
    kind = verdicts.FALSE_INLINED_CALL if is_physical else verdicts.FALSE_FRAME
    ran = [activation["name"] for activation in held[1:]]
    return fault(kind, f"{claim} has {names} inlined, but {ran} ran in it")


def _judge_line(claim, frame, activation):
    true = activation["lines"].get(generated_name(frame["function"]))
    if true is None or not frame.get("line"):
        return Verdict()
    where = "physical" if claim.frame["kind"] == "physical" else "tail-call"
    verdict = counted("lines", f"{where} lines")
    file = PurePath(frame.get("file", activation["file"])).name
    if (file, frame["line"]) == (activation["file"], true):
        return verdict
    text = f"{frame['function']} in {where} {claim} was at line {true}, not {file}:{frame['line']}"
    return verdict + counted(f"wrong {where} lines") + fault(verdicts.WRONG_LINE, text)


def _judge_arguments(claim, held, ignores_this):
    """A frame that looped may show the arguments of any one round."""
    rounds = [each["arguments"] for each in held if each["name"] in held[0]["lines"]]
    if ignores_this:
        rounds = [arguments | {"this": None} for arguments in rounds]
    return best(_judge_values(claim, claim.frame, arguments) for arguments in rounds)


def _judge_values(claim, frame, passed):
    verdict = Verdict()
    for argument in frame.get("args", ()):
        name, shown = argument["name"], argument["value"]
        if passed.get(name) is None:
            continue
        if shown is None:
            verdict += counted("arguments unavailable")
            continue
        verdict += counted("arguments")
        if int(shown, 0) != passed[name]:
            true = hex(passed[name]) if shown.startswith("0x") else passed[name]
            text = f"{claim.frame['kind']} {claim} got {name}={true}, not {shown}"
            verdict += fault(verdicts.FALSE_ARGUMENT, text)
    return verdict
