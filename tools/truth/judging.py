"""Holds a backtrace to what really ran."""

import json


def event_for(recording, sample):
    """The sample as a Sentry event of bare addresses."""
    frames = [{"instruction_addr": hex(frame["address"])} for frame in reversed(sample)]
    event = {
        "exception": {"values": [{"stacktrace": {"frames": frames}}]},
        "debug_meta": {"images": [{"type": "elf", **image} for image in recording["images"]]},
    }
    return json.dumps(event).encode()


def faults(sample, frames, slack=0):
    """How the frames of a backtrace depart from the truth; empty if they claim nothing false.

    `slack` lets an address point into a jump, as it must where DWARF gives only the jump's end.
    """
    gaps = []
    for frame in frames:
        if frame.kind == "physical":
            gaps.append((frame, []))
        elif frame.kind != "inlined":
            gaps[-1][1].append(frame)
    if [physical.address for physical, _ in gaps] != [frame["address"] for frame in sample]:
        return ["the physical frames were changed"]
    return [
        f"above {truth['function']} at {truth['address']:#x} ran {truth['erased']}, not {claims}"
        for truth, (_, claims) in zip(sample, gaps, strict=True)
        if truth["erased"] is not None and not _fits(claims, truth["erased"], slack)
    ]


def _fits(claims, erased, slack):
    """Each frame ran, in that order, and each function left out is left out where a gap says."""
    reachable = {0}
    for claim in claims:
        if claim.kind == "gap":
            fewest = min(reachable, default=len(erased) + 1) + (claim.missing == "certain")
            reachable = set(range(fewest, len(erased) + 1))
        else:
            reachable = {
                done + 1
                for done in reachable
                if done < len(erased) and _names(claim.address, erased[done], slack)
            }
    return len(erased) in reachable


def _names(address, erased, slack):
    return address == erased["entry"] or 0 <= address - erased["jump"] <= slack


def notation(frames):
    """A backtrace in short: `*` marks a tail call, `+` an inlined call and `...` a certain gap."""
    marks = {"physical": "", "tail_call": "*", "inlined": "+", "managed": ""}
    return " ".join(
        "..." if frame.kind == "gap" else f"{frame.function}{marks[frame.kind]}"
        for frame in frames
        if frame.kind != "gap" or frame.missing == "certain"
    )
