"""What each format's addresses mean, on arm64 code in which a wrong reading gives a wrong frame.

The addresses come from objdump. The reports are written as their producers' sources write them.
"""

import json
import re
import uuid

import pytest
from truth.building import Toolchain, run
from truth.judging import notation

from callsites import Session

ARM64 = Toolchain("gcc", "arm64")
BASE = 0x7100000000
TWO_CALLS = "sink second* two_calls"
INTERRUPTED = "handler store via* choose* interrupted"

pytestmark = pytest.mark.needs("aarch64-linux-gnu-gcc")


class Library:
    def __init__(self, path, *flags):
        self.path = path
        layout = ["-falign-functions=4", "-fno-toplevel-reorder"]
        linking = ["-shared", "-fPIC", "-nostdlib", *flags]
        ARM64.compile("crashes", "misleading.c", *layout, *linking, "-o", path)
        self.id = "".join(re.findall(r"Build ID: (\w+)", run("readelf", "-n", path)))
        self.fault = self.at("sink", r"str\s")
        self.call = self.at("two_calls", "bl.*second")

    def at(self, function, pattern=""):
        """The address of a function's first instruction that matches."""
        listing = run("aarch64-linux-gnu-objdump", f"--disassemble={function}", self.path)
        return int(re.search(rf"^ +(\w+):\t.*{pattern}", listing, re.M)[1], 16)

    @property
    def image(self):
        debug_id = str(uuid.UUID(bytes_le=bytes.fromhex(self.id)[:16]))
        names = {"type": "elf", "code_file": "/app/lib.so", "code_id": self.id}
        return names | {"debug_id": debug_id, "image_addr": hex(BASE), "image_size": 0x30000}

    def event(self, rows, **fields):
        """The rows are innermost first."""
        exception = {"type": "SIGSEGV", "stacktrace": {"frames": rows[::-1], **fields}}
        images = {"images": [self.image]}
        return {"platform": "native", "exception": {"values": [exception]}, "debug_meta": images}

    def read(self, report, *others):
        threads = Session([self.path, *others]).backtrace_report(encoded(report)).threads
        return notation([f for f in threads[0].frames if f.kind == "gap" or f.function])

    def rewrite(self, report, *others):
        session = Session([self.path, *others])
        output = session.rewrite_report(encoded(report))
        assert session.rewrite_report(output) == output
        assert self.read(output.decode(), *others) == self.read(report, *others)
        return output.decode()


def encoded(report):
    return (report if isinstance(report, str) else json.dumps(report)).encode()


def row(address, status=None, **fields):
    data = {"data": {"symbolicator_status": status}} if status else {}
    return {"instruction_addr": hex(BASE + address), **data, **fields}


def exception_of(event):
    return event["exception"]["values"][0]


def tombstone(*rows):
    lines = [f"  #{n:02} pc {address:016x}  {rest}\n" for n, (address, rest) in enumerate(rows)]
    return "backtrace:\n" + "".join(lines)


@pytest.fixture(scope="module")
def lib(tmp_path_factory):
    return Library(tmp_path_factory.mktemp("lib") / "lib.so")


@pytest.mark.parametrize(
    ("status", "step"), [("symbolicated", 0), ("missing", 4), ("missing_symbol", 4), (None, 4)]
)
def test_sentry_moves_back_only_what_it_symbolicated(lib, status, step):
    rows = [row(lib.fault, "symbolicated"), row(lib.call + step, status)]
    assert lib.read(lib.event(rows)) == TWO_CALLS


def test_one_stack_may_have_frames_of_both_kinds(lib):
    outer = lib.at("interrupted", r"bl\s") + 4
    rows = [row(lib.fault, "symbolicated"), row(lib.call, "symbolicated"), row(outer, "missing")]
    frames = Session([lib.path]).backtrace_report(encoded(lib.event(rows))).threads[0].frames
    addresses = [frame.address - BASE for frame in frames if frame.kind == "physical"]
    assert addresses == [lib.fault, lib.call + 4, outer]


def test_the_raw_stack_takes_its_adjustment_from_the_processed_one(lib):
    rows = [row(lib.fault, "symbolicated"), row(lib.call, "symbolicated")]
    event = lib.event(rows, instruction_addr_adjustment="none")
    exception_of(event)["raw_stacktrace"] = {"frames": [row(lib.call), row(lib.fault)]}
    output = exception_of(json.loads(lib.rewrite(event)))
    for key in ("raw_stacktrace", "stacktrace"):
        assert [each.get("function") for each in output[key]["frames"]] == [None, "second", None]


def test_nothing_is_added_where_both_readings_fit(lib):
    """A processed event has passed through Relay again, which drops the statuses."""
    event = lib.event([row(lib.fault), row(lib.call)])
    exception_of(event)["raw_stacktrace"] = {"frames": [row(lib.call + 4), row(lib.fault)]}
    output = exception_of(json.loads(lib.rewrite(event)))
    assert output["stacktrace"] == exception_of(event)["stacktrace"]
    assert output["raw_stacktrace"]["frames"][1]["function"] == "second"


def test_a_moved_address_without_the_code(lib, tmp_path):
    run("aarch64-linux-gnu-objcopy", "--only-keep-debug", lib.path, tmp_path / "lib.so.debug")
    event = lib.event([row(lib.fault), row(lib.call)], instruction_addr_adjustment="none")
    (thread,) = Session([tmp_path]).backtrace_report(encoded(event)).threads
    assert notation(thread.frames) == TWO_CALLS


@pytest.mark.parametrize("name", ["0", "{id}", "{ID}", "{id}-0"])
def test_the_image_of_a_relative_address(lib, name):
    debug_id = lib.image["debug_id"]
    mode = "rel:" + name.format(id=debug_id, ID=debug_id.replace("-", "").upper() + "0")
    event = lib.event([row(a - BASE, addr_mode=mode) for a in (lib.fault, lib.call + 4)])
    event["debug_meta"]["images"].insert(0, {"type": "sourcemap", "code_file": "app.js"})
    assert lib.read(event) == TWO_CALLS


def interrupted_rows(lib):
    """The trampoline's address is exact, and those above it are moved back."""
    return [lib.at("handler"), None, lib.at("store") - 4, lib.at("interrupted", r"bl\s")]


def test_an_interrupted_pc_in_a_tombstone(lib):
    own = f"/app/lib.so (BuildId: {lib.id})"
    rows = [(a, own) if a else (0x8B0, "[vdso]") for a in interrupted_rows(lib)]
    assert lib.read(tombstone(*rows)) == INTERRUPTED


@pytest.mark.parametrize("step", [4, 1])
def test_an_interrupted_pc_in_a_sanitizer_report(lib, step):
    lines = [
        f"  #{n} {BASE + a + (4 - step) * bool(n):#x}  (lib.so+{a + (4 - step) * bool(n):#x})\n"
        if a
        else f"  #{n} 0x7f00000008ac  (linux-vdso.so.1+0x8ac)\n"
        for n, a in enumerate(interrupted_rows(lib))
    ]
    assert lib.read("".join(lines)) == INTERRUPTED


def test_an_interrupted_pc_in_processed_json(lib):
    vdso = {"type": "elf", "code_file": "linux-gate.so", "image_addr": "0x9000", "image_size": 4096}
    rows = [row(a or 0x98B0 - BASE, "symbolicated") for a in interrupted_rows(lib)]
    event = lib.event(rows)
    event["debug_meta"]["images"].append(vdso)
    assert lib.read(event) == INTERRUPTED
    modules = [
        {"filename": name, "base_addr": hex(start), "end_addr": hex(start + 0x30000)}
        for name, start in [("lib.so", BASE), ("linux-gate.so", 0x9000)]
    ]
    thread = {"frames": [{"offset": each["instruction_addr"]} for each in rows]}
    assert lib.read({"status": "OK", "modules": modules, "threads": [thread]}) == INTERRUPTED


def test_libraries_in_one_apk(lib):
    other = Library(lib.path.with_name("other.so"), "-Dcounter=count")
    labels = {
        each: f"/data/app/base.apk (offset {offset:#x}) (BuildId: {each.id})"
        for each, offset in [(lib, 0x4000), (other, 0x24000)]
    }
    rows = [(lib.fault, labels[lib]), (lib.call, labels[lib]), (other.call, labels[other])]
    added = lib.rewrite(tombstone(*rows), other.path).splitlines()[2]
    place = f"{lib.at('second', 'b.*sink'):016x}  /data/app/base.apk \\(offset 0x4000\\)"
    assert re.fullmatch(rf"  #01 pc {place} \(second\+\d+\) \(BuildId: {lib.id}\) .*", added)


@pytest.mark.parametrize("numbers", [("00", "01", "02"), ("00", "00", "00")])
def test_the_play_console(lib, numbers):
    module = "/data/app/split.apk!lib.so"
    rows = zip(numbers, (lib.fault, lib.call), strict=False)
    report = "".join(f"  #{n}  pc {address:#018x}  {module}\n" for n, address in rows)
    assert lib.read(report) == TWO_CALLS
    pattern = rf"  #(\d+)  pc 0x\w{{16}}  {module}"
    assert tuple(re.findall(pattern, lib.rewrite(report))) == numbers


def test_a_library_that_is_linked_above_zero(tmp_path):
    """Its file addresses are no offsets, though both fall within it."""
    lib = Library(tmp_path / "lib.so", "-Wl,-Ttext-segment=0x10000")
    assert lib.read(tombstone((lib.fault, "/lib.so"), (lib.call, "/lib.so"))) == TWO_CALLS
    addresses = (lib.fault, lib.call + 4)
    rows = [
        f"#{n}  {BASE + a:#018x} n/a (lib.so + {a - 0x10000:#x})\n" for n, a in enumerate(addresses)
    ]
    assert lib.read("".join(rows)) == TWO_CALLS
    rows = [f"#{n} {BASE + a:#x}  (lib.so+{a:#x})\n" for n, a in enumerate((lib.fault, lib.call))]
    frames = Session([tmp_path]).backtrace_report(encoded("".join(rows))).threads[0].frames
    assert (frames[0].address, frames[0].module_offset) == (BASE + lib.fault, lib.fault - 0x10000)


def test_gdb_marks_signed_addresses(lib):
    rows = f"#0  {BASE + lib.fault:#018x} in sink ()\n"
    rows += f"#1  {BASE + lib.call + 4:#018x} [PAC] in two_calls ()\n"
    assert lib.read(rows) == TWO_CALLS


@pytest.mark.parametrize(
    "line",
    [
        "Module lib.so with build-id {}",
        "Module /app/lib.so (deleted) with build-id {}",
        "Module lib.so from deb shop-1.0.amd64, build-id={}",
        "Found module lib.so with build-id: {}",
    ],
)
def test_the_ids_that_systemd_gives(lib, line):
    rows = "".join(
        f"#{n}  {BASE + a:#018x} n/a (lib.so (deleted) + {a:#x})\n"
        for n, a in enumerate((lib.fault, lib.call + 4))
    )
    assert lib.read(f"{line.format(lib.id)}\n{rows}") == TWO_CALLS
    assert lib.read(f"{line.format('ab' * 20)}\n{rows}") == ""


@pytest.mark.needs("python:symbolic")
def test_a_binary_without_a_build_id(tmp_path):
    from symbolic.debuginfo import Archive

    lib = Library(tmp_path / "lib.so", "-Wl,--build-id=none")
    (file,) = Archive.open(str(lib.path)).iter_objects()
    image = {"type": "elf", "code_file": "lib.so", "image_addr": hex(BASE)}
    event = {"stacktrace": {"frames": [row(lib.call + 4), row(lib.fault)]}}
    for debug_id, chain in [(str(file.debug_id), TWO_CALLS), (str(uuid.UUID(int=7)), "")]:
        assert (
            lib.read(event | {"debug_meta": {"images": [image | {"debug_id": debug_id}]}}) == chain
        )


def ips(lib, addresses, **fields):
    frames = [{"imageIndex": 0, "imageOffset": address} for address in addresses]
    image = {"base": BASE, "size": 0x30000, "path": "/app/lib.so"}
    return {"usedImages": [image], "threads": [{"frames": frames, **fields}]}


def test_recursion_that_apple_left_out(lib):
    """The second cut's indexes count the frames of the first."""
    cuts = [{"hottestElided": 2, "coldestElided": 11}, {"hottestElided": 13, "coldestElided": 20}]
    addresses = [lib.fault, lib.call + 4, lib.fault + 4, lib.call + 4]
    report = ips(lib, addresses, originalLength=22, recursionInfoArray=cuts)
    assert lib.read(report) == f"{TWO_CALLS} ... sink ... two_calls"
    (thread,) = json.loads(lib.rewrite(report))["threads"]
    assert thread["originalLength"] == 23
    assert [list(cut.values()) for cut in thread["recursionInfoArray"]] == [[3, 12], [14, 21]]


def looked_up(lib, rows, adjustment):
    """The functions that Sentry's own library finds, where Sentry would look."""
    from symbolic.debuginfo import Archive
    from symbolic.symcache import find_best_instruction

    (file,) = Archive.open(str(lib.path)).iter_objects()
    cache, names = file.make_symcache(), []
    is_first = True
    for each in reversed(rows):
        if each.get("data", {}).get("symbolicator_status"):
            names.append(each["function"])
            continue
        is_exact = is_first or adjustment == "none"
        address = find_best_instruction(each["instruction_addr"], "arm64", is_exact)
        names.append(cache.lookup(address - BASE)[-1].symbol)
        is_first = False
    return names


@pytest.mark.needs("python:symbolic", "python:sentry_relay")
@pytest.mark.parametrize("kind", ["raw", "none", "processed"])
def test_an_added_frame_is_symbolicated_as_its_function(lib, kind):
    from sentry_relay.processing import StoreNormalizer

    call, status = (
        lib.at("short_function", r"bl\s"),
        "symbolicated" if kind == "processed" else None,
    )
    rows = [
        row(lib.fault, status, function="sink"),
        row(call + 4 if kind == "raw" else call, status, function="short_function"),
    ]
    event = json.loads(
        lib.rewrite(lib.event(rows, instruction_addr_adjustment=kind if kind == "none" else None))
    )
    for each in (event, StoreNormalizer().normalize_event(event)):
        names = looked_up(lib, exception_of(each)["stacktrace"]["frames"], kind)
        assert names == ["sink", "first", "only_jump", "short_function"]


@pytest.mark.parametrize(
    ("fields", "chain"),
    [
        ({"function": "two_calls", "filename": "misleading.c", "lineno": 13}, TWO_CALLS),
        ({"function": "two_calls", "filename": "misleading.c", "lineno": 23}, "two_calls"),
        ({"function": "checkout"}, "checkout"),
    ],
)
def test_json_without_ids_must_agree_with_the_binary(lib, fields, chain):
    event = lib.event([row(lib.fault), row(lib.call, "symbolicated", **fields)])
    del event["debug_meta"]["images"][0]["code_id"], event["debug_meta"]["images"][0]["debug_id"]
    assert lib.read(event) == chain
    assert ("second" in lib.rewrite(event)) == (chain == TWO_CALLS)


def test_recursion_and_unknown_code_in_apples_text(lib):
    def line(number, address):
        return f"{number:<4}lib.so      \t{BASE + address:#018x} {BASE:#x} + {address}\n"

    elision = f"-------- ELIDED 4 LEVELS OF RECURSION THROUGH {BASE + lib.fault:#x} sink + 8\n"
    report = "".join(
        [
            f"Thread 0 Crashed:\n{line(0, lib.fault)}--------\n{elision}--------\n",
            f"{line(9, lib.fault + 4)}{line(10, lib.call + 4)}",
            "11  ???      \t0x0000000117068a88 ???\n",
            f"{line(12, lib.call + 4)}\nBinary Images:\n",
            f"{BASE:#x} - {BASE + 0x2FFFF:#x} lib.so arm64  <{lib.id[:32]}> /app/lib.so\n",
        ]
    )
    assert lib.read(report) == f"sink ... {TWO_CALLS} two_calls"
