"""A method's GC info as text or JSON. Offsets count from the method's start."""

from callsites.readytorun.gcinfo import GcInfo, GcSlot
from callsites.readytorun.methods import Method
from callsites.render.terminal import printable


def method_to_json(name: str, method: Method, info: GcInfo) -> dict[str, object]:
    header: dict[str, object] = {"kind": "slim" if info.is_slim else "fat", "flags": info.flags}
    if info.return_kind is not None:
        header["return_kind"] = info.return_kind
    if info.stack_base is not None:
        header["stack_base_register"] = info.register_name(info.stack_base)
    header.update(info.special)
    return {
        "version": 1,
        "method": name,
        "token": None if method.token is None else f"{method.token:#010x}",
        "address": hex(method.start),
        "gcinfo_version": info.version,
        "code_length": info.code_length,
        "header": header,
        "slots": [_slot(info, slot) for slot in info.slots],
        "safepoints": [
            {"offset": at, "live": info.live[n]} for n, at in enumerate(info.safepoints)
        ],
        "interruptible": [{"start": start, "end": end} for start, end in info.ranges],
        "transitions": [
            {"offset": at, "slot": n, "live": live} for at, n, live in info.transitions
        ],
    }


def _slot(info: GcInfo, slot: GcSlot) -> dict[str, object]:
    return {
        "location": info.location(slot),
        "tracked": slot.is_tracked,
        "interior": slot.is_interior,
        "pinned": slot.is_pinned,
    }


def method_text(name: str, method: Method, info: GcInfo) -> str:
    facts = [f"{info.code_length} bytes", "slim header" if info.is_slim else "fat header"]
    if info.stack_base is not None:
        facts.append(f"frame in {info.register_name(info.stack_base)}")
    facts += [f"{key.replace('_', ' ')} {value}" for key, value in info.special.items() if value]
    lines = [f"{printable(name)} at {method.start:#x}: {', '.join(facts)}"]
    names = [
        info.location(slot)
        + (" (interior)" if slot.is_interior else "")
        + (" (pinned)" if slot.is_pinned else "")
        for slot in info.slots
    ]
    untracked = [names[n] for n, slot in enumerate(info.slots) if not slot.is_tracked]
    if untracked:
        lines.append(f"  always live: {', '.join(untracked)}")
    for n, offset in enumerate(info.safepoints):
        lines.append(
            f"  safepoint +{offset}: {', '.join([names[slot] for slot in info.live[n]]) or '-'}"
        )
    lines += [f"  interruptible +{start} to +{end}" for start, end in info.ranges]
    lines += [
        f"    +{at}: {names[n]} {'live' if live else 'dead'}" for at, n, live in info.transitions
    ]
    return "\n".join(lines)
