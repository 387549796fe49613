"""What tools/fuzz.py damages, and what it then asks of the product."""

import contextlib
import gzip
import io
import json
import lzma
import os
import random
import shutil
import subprocess
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import lz4.frame
import zstandard
from elftools.elf.elffile import ELFFile
from truth import reports
from truth.building import Toolchain
from truth.judging import event_for

from callsites import InputError, Session, to_json
from callsites.cli.main import main
from callsites.dwarf import expressions
from callsites.dwarf.cfi import FrameTable
from callsites.dwarf.evaluation import Machine, evaluate
from callsites.dwarf.forms import encoding_for
from callsites.dwarf.frame_rows import rows_of
from callsites.model.dump import DumpMemory
from callsites.model.errors import DamagedDataError
from callsites.objects.macho_headers import MachOHeaders
from callsites.objects.packed_relocations import unpack_relocations
from callsites.objects.views import View
from callsites.readytorun.gcinfo import GcInfo
from callsites.render.backtrace_text import TextStyle, backtrace_lines
from callsites.render.palette import Palette
from callsites.unwind.exidx import row_of
from callsites.verify.baseline import read_baseline

TESTDATA = Path(__file__).resolve().parents[1] / "testdata"
BUILT = TESTDATA / "built"
PLAIN = BUILT / "elf-x86_64-gcc-dwarf5"
EXPRESSIONS = [
    "7708 8000 3f1a 3b2a 3324 22",
    "a301 55 2301 9f",
    "9168 06 1232 2b28 0100 1613",
    "a500 2a a800",
]
GC_INFO = [
    "22659e24b40c9701",
    "8180290038c26ca0082cca754466b7b703",
    "89b819200d00073096d91ba84e130651e80c7e",
]
# Groups that share nothing, their step and kind, and their addend too.
PACKED_RELOCATIONS = ["41505332 07 8020 0208 08830810 10830878 030b 088308 202020 020f 08830804"]
EXIDX_OPCODES = ["97 43 8408 b0", "b281 01 c984 ab", "b10f 3f b312 d1 80f0"]
OBJECTIVE_C = TESTDATA.parent / ".venv/mobile/apple/SDWebImageSVGCoder.xcframework/ios-arm64"
ROWS = {
    "sanitizer": "    #{n} {inside:#x} in {name} ({path}+{offset:#x})\n",
    "glibc": "{path}({name}+0x1)[{address:#x}]\n",
    "gdb": "#{n}  {address:#018x} in {name} (x=1) at a.c:3\n",
    "lldb": "    frame #{n}: {address:#018x} situations`{name}(x=1) at a.c:3:1 [opt]\n",
    "eu-stack": "#{n}  {address:#018x} - 1 {name} - {path}\n",
    "perf": "\t{offset:x} {name}+0x1 ({path})\n",
    "ndk-stack": "#0{n} {offset:#018x} {path} ({name}+1)\n    {name}\n    a.c:3:1\n",
    "play": "  #0{n}  pc {offset:#018x}  /base.apk (offset 0x1000): Routine {name} at a.c:3\n",
    "addresses": "situations+{offset:#x}\n",
}


class Seed(NamedTuple):
    name: str
    data: bytes
    spans: list[tuple[int, int]]


class Target(NamedTuple):
    seeds: list[Seed]
    attempt: Callable[[Seed, bytes], object]
    is_text: bool = False


def whole(name, data):
    return Seed(str(name), data, [(0, len(data))])


def from_hex(texts):
    return [whole(text, bytes.fromhex(text)) for text in texts]


def binary(path):
    """Each section is a span, so that small tables get their turn."""
    data = path.read_bytes()
    spans = [(0, min(len(data), 2048)), (0, len(data))]
    if data.startswith(b"\x7fELF"):
        elf = ELFFile(io.BytesIO(data))
        stored = [s.header for s in elf.iter_sections() if s["sh_type"] != "SHT_NOBITS"]
        spans += [(s.sh_offset, s.sh_offset + s.sh_size) for s in stored if s.sh_size]
        spans += [
            (s["p_offset"], s["p_offset"] + s["p_filesz"]) for s in elf.iter_segments("PT_NOTE")
        ]
        if elf["e_shoff"]:
            spans.append((elf["e_shoff"], len(data)))
    elif data.startswith(b"\xcf\xfa\xed\xfe"):
        spans += mach_o_spans(data, "")
    return Seed(str(path), data, spans)


def mach_o_spans(data, prefix):
    sections = MachOHeaders(View(data, 0, len(data))).sections
    stored = [s for s in sections if s.offset and s.size and s.name.startswith(prefix)]
    return [(s.offset, s.offset + s.size) for s in stored]


def objective_c_seeds():
    """The classes, methods and selectors of a real framework, if that has been downloaded."""
    paths = OBJECTIVE_C.glob("*.framework/SDWebImageSVGCoder")
    return [Seed(str(p), p.read_bytes(), mach_o_spans(p.read_bytes(), "__objc")) for p in paths]


def android_seeds(folder):
    """A stripped Thumb library with packed relocations, if there is a compiler for it."""
    toolchain, path = Toolchain("clang", "arm", dwarf=0), folder / "libthumb.so"
    if not all(map(shutil.which, toolchain.tools)):
        return []
    flags = ["-shared", "-fPIC", "-mthumb", "-funwind-tables", "-Wl,-s,--pack-dyn-relocs=android"]
    toolchain.compile("hazards", "pointers.c", "sink.c", *flags, "-o", path)
    elf = ELFFile(io.BytesIO(data := path.read_bytes()))
    tables = [elf.get_section_by_name(name).header for name in (".ARM.exidx", ".rel.dyn", ".text")]
    return [Seed(str(path), data, [(s.sh_offset, s.sh_offset + s.sh_size) for s in tables])]


def zipped(name, files, method):
    """The spans are the first file's header, the list of files, and all."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as archive:
        for member, data in files.items():
            archive.writestr(zipfile.ZipInfo(member), data, method)
    data = content.getvalue()
    return Seed(name, data, [(0, 64), (data.rindex(b"PK\1\2"), len(data)), (0, len(data))])


def archive_seeds():
    library = {"lib/x86_64/libchain.so": (PLAIN / "libchain.so").read_bytes()}
    stored = zipped("stored.apk", library, zipfile.ZIP_STORED)
    nested = zipped("nested.apks", {"base.apk": stored.data}, zipfile.ZIP_STORED)
    return [stored, nested, zipped("deflated.aar", library, zipfile.ZIP_DEFLATED)]


def head_of(path):
    with path.open("rb") as file:
        return file.read(18)


def recording_of(folder):
    return json.loads((folder / "recording.json").read_text())


def shown(result):
    json.dumps(to_json(result))
    return list(backtrace_lines(result, TextStyle(Palette(False), True, True)))


def command(*words):
    out = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()):
        assert main([str(word) for word in words]) in (0, 1, 2)


def report_seeds():
    recording = recording_of(PLAIN)
    sample, image = recording["landmarks"][0], recording["images"][0]
    writers = [
        reports.sentry,
        reports.stackwalk,
        reports.apple_crash,
        reports.logcat,
        reports.coredumpctl,
    ]
    seeds = [whole(write.__name__, write(recording, sample).encode()) for write in writers]
    apple = recording_of(BUILT / "macho-arm64-clang-dwarf5")
    seeds.append(whole("ips", reports.ips(apple, apple["landmarks"][0]).encode()))
    seeds += apple_seeds(apple)
    for name, row in ROWS.items():
        text = ""
        for n, frame in enumerate(sample):
            address, start = frame["address"], int(image["image_addr"], 16)
            fields = {"address": address, "inside": address - 1, "offset": address - start}
            text += row.format(n=n, name=frame["function"], path=PLAIN / "situations", **fields)
        seeds.append(whole(name, text.encode()))
    return seeds + stream_seeds(reports.sentry(recording, sample), text)


def apple_seeds(recording):
    """MetricKit, Crashlytics, and a report whose exception has its addresses on one line."""
    sample, image = recording["landmarks"][0], recording["images"][0]
    start, nested, rows = int(image["image_addr"], 16), [], []
    for number, frame in enumerate(sample):
        offset = frame["address"] - start
        rows.append(f"{number}  {'situations':30} {offset:#x} {frame['function']} + 4\n")
    for frame in reversed(sample):
        row = {"binaryUUID": image["code_id"], "binaryName": "situations", "sampleCount": 1}
        row |= {"address": frame["address"], "offsetIntoBinaryTextSegment": start}
        nested = [row | {"subFrames": nested}]
    tree = {"callStacks": [{"threadAttributed": True, "callStackRootFrames": nested}]}
    facts = {"signal": 11, "exceptionType": 1, "virtualMemoryRegionInfo": "0x8 is not in a region"}
    payload = {"crashDiagnostics": [{"callStackTree": tree, "diagnosticMetaData": facts}]}
    stack, addresses = "".join(rows), " ".join(hex(frame["address"]) for frame in sample)
    texts = {
        "metrickit": json.dumps(payload, indent=1),
        "crashlytics": f"Fatal Exception: NSRangeException\n{stack}\nCrashed: main\n{stack}",
        "last exception": reports.apple_crash(recording, sample).replace(
            "\nThread 0", f"\nLast Exception Backtrace:\n({addresses})\n\nThread 0", 1
        ),
    }
    return [whole(name, text.encode()) for name, text in texts.items()]


def stream_seeds(pretty_event, stack):
    event = json.dumps(json.loads(pretty_event))
    items = f'{{"type":"attachment","length":3}}\na\nb\n{{"type":"event","length":{len(event)}}}'
    streams = {
        "envelope": f"{{}}\n{items}\n{event}\n",
        "mixed": f"{event}\nprose\n{stack}```json\n[{pretty_event},{event}]\n```\n{event}\n",
        "docker": "".join(f"{json.dumps({'log': line})}\n" for line in stack.splitlines(True)),
        "message": json.dumps({"msg": stack}),
        "array": json.dumps({"stack": stack.splitlines()}),
        "syslog": stack.replace("\n", "#012"),
    }
    seeds = [whole(name, text.encode()) for name, text in streams.items()]
    packers = (gzip, lzma, lz4.frame, zstandard)
    return seeds + [whole(each.__name__, each.compress(event.encode())) for each in packers]


def all_targets(folder, files=()):
    kept = Session([BUILT], cache=False, args=True, slots=True, check=True)

    def on_report(_, data):
        with contextlib.suppress(InputError):
            shown(kept.backtrace_report(data))
            kept.rewrite_report(data, annotate=len(data) % 2 == 0)

    def on_binary(seed, data):
        origin, own = Path(seed.name), folder / "binaries"
        home = next((p for p in origin.parents if p.parent == BUILT), None)
        shutil.rmtree(own, ignore_errors=True)
        shutil.copytree(home, own) if home else own.mkdir()
        path = own / (origin.relative_to(home) if home else origin.name)
        path.write_bytes(data)
        if home:
            recording = recording_of(home)
            session = Session([own], cache=False, likely=True, explain=True)
            for sample in recording["landmarks"][:6]:
                shown(session.backtrace_report(event_for(recording, sample)))
        command("verify", "--no-cache", "--select=all", path)
        command("dump", "--no-cache", "--parameters", "--instructions", path)
        command(
            *["gcinfo"] if data.startswith(b"MZ") else ["graph", "--no-cache", "--report=gaps"],
            path,
        )

    def on_dump(_, data):
        with contextlib.suppress(InputError):
            shown(kept.backtrace_report(data))

    def on_memory(seed, data):
        """The mutation seeds damage to whatever the walk and the runtimes happen to read."""
        read, chance = DumpMemory.read, random.Random(data)
        rate = chance.choice([0.001, 0.01, 0.05])

        def damaged(memory, address, size):
            found = bytearray(read(memory, address, size))
            if found and chance.random() < rate:
                at = chance.randrange(len(found))
                found[at : at + 1] = chance.randbytes(1)
            return bytes(found)

        with mock.patch.object(DumpMemory, "read", damaged), contextlib.suppress(InputError):
            shown(kept.backtrace_report(seed.name, goroutines="goroutines" in seed.name))

    def on_expression(_, data):
        machine = Machine()
        evaluate(data, encoding_for(5, 8, 4), machine, 7)
        with contextlib.suppress(DamagedDataError):
            expressions.validate(data, encoding_for(5, 8, 4), False)

    def on_frames(_, data):
        with contextlib.suppress(DamagedDataError):
            table = FrameTable(data, 0x2000, 8, False)
            for fde in table.fdes():
                rows_of(table, fde)

    def on_gc_info(_, data):
        with contextlib.suppress(DamagedDataError):
            info = GcInfo(data, 0, 2 + sum(data) % 3, sum(data) % 5 == 0)
            for slot in info.live_at(20, True):
                info.location(slot)

    def on_packed_relocations(_, data):
        with contextlib.suppress(DamagedDataError):
            list(unpack_relocations(data, 10_000))

    def on_exidx_opcodes(_, data):
        with contextlib.suppress(DamagedDataError):
            row_of(data)

    def on_baseline(_, data):
        (folder / "baseline").write_bytes(data)
        with contextlib.suppress(InputError):
            read_baseline(str(folder / "baseline"))

    cache, compressed = folder / "cache", BUILT / "elf-x86_64-clang-dwarf5"
    event = event_for(recording_of(compressed), recording_of(compressed)["landmarks"][0])

    def with_cache():
        with mock.patch.dict(os.environ, CALLSITES_CACHE_DIR=str(cache)):
            return Session([compressed]).backtrace_report(event)

    def on_cache(seed, data):
        Path(seed.name).write_bytes(data)
        assert with_cache() == expected

    expected = with_cache()
    command("verify", "--update-baseline", "--baseline", folder / "baseline", compressed)
    source = TESTDATA / "programs/demo/shop.c"
    subprocess.run(["cc", "-O2", "-g", "-c", source, "-o", folder / "shop.o"], check=True)
    subprocess.run(["ar", "rc", folder / "shop.a", folder / "shop.o"], check=True)
    heads = {path: head_of(path) for path in files}
    dumps = [p for p, head in heads.items() if head.startswith(b"MDMP") or head[16:] == b"\4\0"]
    texts = [path for path, head in heads.items() if b"\0" not in head]
    others = [path for path in files if path not in dumps + texts]
    logs = [*sorted((TESTDATA / "kernel").glob("*.txt")), *texts]
    eh_frame = ELFFile(io.BytesIO((PLAIN / "situations").read_bytes())).get_section_by_name(
        ".eh_frame"
    )
    apple = [p for p in (BUILT / "macho-arm64-clang-dwarf5").rglob("situations") if p.is_file()]
    return {
        "elf": Target([binary(p) for p in sorted(BUILT.glob("elf*/situations"))], on_binary),
        "mach-o": Target([binary(p) for p in sorted(apple)], on_binary),
        "objects": Target([binary(folder / "shop.o"), binary(folder / "shop.a")], on_binary),
        "objective-c": Target(objective_c_seeds(), on_binary),
        "android": Target(android_seeds(folder), on_binary),
        "packed-relocations": Target(from_hex(PACKED_RELOCATIONS), on_packed_relocations),
        "exidx": Target(from_hex(EXIDX_OPCODES), on_exidx_opcodes),
        "zips": Target(archive_seeds(), on_binary),
        "files": Target([binary(path) for path in others], on_binary),
        "dumps": Target([binary(p) for p in dumps if p.stat().st_size < 1 << 22], on_dump),
        "memory": Target([whole(path, bytes(64)) for path in dumps], on_memory),
        "reports": Target(report_seeds(), on_report, is_text=True),
        "logs": Target([whole(path, path.read_bytes()) for path in logs], on_report, is_text=True),
        "expressions": Target(from_hex(EXPRESSIONS), on_expression),
        "cfi": Target([whole(".eh_frame", eh_frame.data())], on_frames),
        "gcinfo": Target([whole(text, bytes.fromhex(text) * 2) for text in GC_INFO], on_gc_info),
        "baseline": Target(
            [whole("baseline", (folder / "baseline").read_bytes())], on_baseline, True
        ),
        "cache": Target(
            [whole(p, p.read_bytes()) for p in sorted(cache.glob("*.tables"))], on_cache
        ),
    }
