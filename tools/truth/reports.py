"""A recorded arm64 stack, as the tools that do not run on Linux would report it."""

import json
import uuid
from pathlib import Path

from truth.judging import event_for


def _placed(recording, sample):
    """Each frame's address, its image's index, and its offset there."""
    starts = [int(image["image_addr"], 16) for image in recording["images"]]
    for frame in sample:
        index = max((s, n) for n, s in enumerate(starts) if s <= frame["address"])[1]
        yield frame["address"], index, frame["address"] - starts[index]


def sentry(recording, sample):
    """With all that Relay requires of an event."""
    event = {"platform": "native", **json.loads(event_for(recording, sample))}
    (exception,) = event["exception"]["values"]
    mechanism = {"type": "signalhandler", "handled": False}
    event["exception"]["values"] = [{"type": "SIGSEGV", "mechanism": mechanism, **exception}]
    for image in event["debug_meta"]["images"]:
        guid = bytes.fromhex(image["code_id"])[:16].ljust(16, b"\0")
        is_elf = image["type"] == "elf"
        image["debug_id"] = str(uuid.UUID(bytes_le=guid) if is_elf else uuid.UUID(bytes=guid))
    return json.dumps(event, indent=2) + "\n"


def stackwalk(recording, sample):
    frames = [
        {"frame": n, "offset": f"{address - 4 * bool(n):#018x}", "trust": "cfi", "line": None}
        for n, (address, _, _) in enumerate(_placed(recording, sample))
    ]
    thread = {"frame_count": len(frames), "frames": frames, "thread_id": 7}
    modules = [
        {
            "base_addr": image["image_addr"],
            "end_addr": hex(int(image["image_addr"], 16) + image["image_size"]),
            "code_id": image["code_id"],
            "filename": Path(image["code_file"]).name,
        }
        for image in recording["images"]
    ]
    report = {"crash_info": {"crashing_thread": 0}, "crashing_thread": thread, "modules": modules}
    return json.dumps(report | {"system_info": {"cpu_arch": "arm64"}, "threads": [thread]})


def ips(recording, sample):
    frames = [{"imageOffset": at, "imageIndex": n} for _, n, at in _placed(recording, sample)]
    images = [
        {
            "base": int(image["image_addr"], 16),
            "size": image["image_size"],
            "uuid": str(uuid.UUID(image["code_id"])),
            "path": image["code_file"],
        }
        for image in recording["images"]
    ]
    body = {"threads": [{"triggered": True, "id": 7, "frames": frames}], "usedImages": images}
    text = json.dumps(body, indent=2, separators=(",", " : ")).replace("/", r"\/")
    return f'{{"app_name":"situations","bug_type":"309"}}\n{text}\n'


def apple_crash(recording, sample):
    images = recording["images"]
    lines = ["Incident Identifier: 0", "", "Thread 0 Crashed:"]
    for n, (address, index, offset) in enumerate(_placed(recording, sample)):
        name = Path(images[index]["code_file"]).name
        lines.append(f"{n:<4}{name:<30}\t{address:#018x} {address - offset:#x} + {offset}")
    lines += ["", "Binary Images:"]
    for image in images:
        start, path = int(image["image_addr"], 16), image["code_file"]
        span = f"{start:#x} - {start + image['image_size'] - 1:#x}"
        lines.append(f"{span} {Path(path).name} arm64  <{image['code_id']}> {path}")
    return "\n".join([*lines, "", "EOF\n"])


def tombstone(recording, sample):
    lines = ["pid: 7, tid: 7, name: situations  >>> situations <<<", "backtrace:"]
    for n, (_, index, offset) in enumerate(_placed(recording, sample)):
        image = recording["images"][index]
        module = f"{image['code_file']} (BuildId: {image['code_id']})"
        lines.append(f"      #{n:02} pc {offset - 4 * bool(n):016x}  {module}")
    return "\n".join(lines) + "\n"


def logcat(recording, sample):
    lines = tombstone(recording, sample).splitlines()
    noise = "01-02 03:04:05.678    12    12 I chatty  : another process\n"
    return noise.join(f"01-02 03:04:05.678     9     9 F DEBUG   : {line}\n" for line in lines)


def coredumpctl(recording, sample):
    images = recording["images"]
    lines = [f"Module {i['code_file']} with build-id {i['code_id']}" for i in images]
    lines.append("Stack trace of thread 7:")
    for n, (address, index, offset) in enumerate(_placed(recording, sample)):
        name = Path(images[index]["code_file"]).name
        lines.append(f"#{n:<2} {address:#018x} n/a ({name} + {offset:#x})")
    return "".join(f"                {line}\n" for line in lines)
