"""The many ways in which a Sentry event can spell one stack."""

import json
import uuid

import pytest
from support import FIXTURES, fixture_recording
from truth.judging import event_for, notation

from callsites import InputError, Session

BUILDS = ["elf-x86_64-gcc-dwarf5", "elf-arm64-gcc-dwarf4", "macho-arm64-clang-dwarf5"]
CHAIN = "sink alternate3* alternate2 alternate1* main"


@pytest.fixture(params=BUILDS)
def build(request):
    return request.param


@pytest.fixture
def event(build):
    recording = fixture_recording(build)
    return json.loads(event_for(recording, recording["landmarks"][0]))


def trace(event):
    return event["exception"]["values"][0]["stacktrace"]


def threads(build, event):
    return Session([FIXTURES / build]).backtrace_report(json.dumps(event).encode()).threads


def change_callers(event, change):
    for frame in trace(event)["frames"][:-1]:
        frame["instruction_addr"] = hex(change(int(frame["instruction_addr"], 16)))


def test_addresses_moved_into_their_calls_are_moved_back(build, event):
    expected = threads(build, event)
    change_callers(event, lambda address: address - (4 if "arm64" in build else 1))
    trace(event)["instruction_addr_adjustment"] = "none"
    assert threads(build, event) == expected


def test_addresses_relative_to_an_image(build, event):
    expected, images = threads(build, event), event["debug_meta"]["images"]
    index = next(n for n, image in enumerate(images) if "situations" in image["code_file"])
    for frame in trace(event)["frames"]:
        offset = int(frame["instruction_addr"], 16) - int(images[index]["image_addr"], 16)
        frame |= {"instruction_addr": offset, "addr_mode": f"rel:{index}"}
    assert threads(build, event) == expected


def test_images_with_only_a_debug_id_and_no_size(build, event):
    for image in event["debug_meta"]["images"]:
        guid = bytes.fromhex(image.pop("code_id"))[:16].ljust(16, b"\0")
        image["debug_id"] = str(
            uuid.UUID(bytes_le=guid) if "elf" in build else uuid.UUID(bytes=guid)
        )
        del image["image_size"]
    assert notation(threads(build, event)[0].frames) == CHAIN


@pytest.mark.parametrize("build", BUILDS[1:])
def test_signed_return_addresses(build, event):
    expected = threads(build, event)
    change_callers(event, lambda address: address | 0x4B2D << 48)
    assert threads(build, event) == expected


def test_the_crashed_thread_comes_first(build, event):
    stack = trace(event)
    event["exception"] = {"values": [{"thread_id": 9}]}
    event["threads"] = [{"id": n, "name": f"t{n}", "stacktrace": stack} for n in (8, 9)]
    found = [(t.id, t.name, t.crashed, notation(t.frames)) for t in threads(build, event)]
    assert found == [(9, "t9", True, CHAIN), (8, "t8", False, CHAIN)]


def test_a_scanned_frame_is_never_bridged(build, event):
    trace(event)["frames"][0]["trust"] = "scan"
    assert notation(threads(build, event)[0].frames) == "sink alternate3* alternate2 main"


def test_an_omission_is_never_bridged(build, event):
    trace(event)["frames_omitted"] = [1, 5]
    assert notation(threads(build, event)[0].frames) == "sink alternate3* alternate2 ... main"


def test_a_skipped_frame_is_a_certain_gap(build, event):
    del trace(event)["frames"][1]
    assert notation(threads(build, event)[0].frames) == "sink ... main"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"message": "hello"}', "not a crash report with a stack trace"),
        ('{"threads": 3}', "3 stands where a list belongs"),
        ('{"stacktrace": {"frames": [{"instruction_addr": "pc"}]}}', "not a 64-bit number"),
        ('{"stacktrace": {"frames": [{"instruction_addr": "0x', "cut short"),
        ('{"a":' * 100_000, "too deep"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_events(text, cause):
    with pytest.raises(InputError, match=cause):
        Session().backtrace_report(text.encode())


@pytest.mark.parametrize("address", ["0x1_0", "1_0", "+16", " 16", "0x10\n", "\u0661", "0" * 21])
def test_text_that_only_python_takes_for_a_number(address):
    event = json.dumps({"stacktrace": {"frames": [{"instruction_addr": address}]}})
    with pytest.raises(InputError, match="not a 64-bit number"):
        Session().backtrace_report(event.encode())
