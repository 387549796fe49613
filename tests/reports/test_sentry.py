"""The many ways in which a Sentry event can spell one stack."""

import json
import re
import uuid

import pytest
from support import DEMO, FIXTURES, fixture_recording
from truth.judging import event_for, notation
from truth.reports import sentry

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


def rewritten(build, event, **options):
    return Session([FIXTURES / build]).rewrite_report(json.dumps(event).encode(), **options)


def added_rows(build, event):
    rows = trace(json.loads(rewritten(build, event)))["frames"]
    return [row for row in rows if row.get("data", {}).get("synthetic") == "tail_call"]


def relayed(event):
    from sentry_relay.processing import StoreNormalizer

    return StoreNormalizer(enable_trimming=True, remove_other=True).normalize_event(event)


def recursing(build, depth):
    """An event that Relay accepts, in which `recurse` calls itself through two tail calls."""
    recording = fixture_recording(build)
    sample = next(each for each in recording["landmarks"] if each[1]["function"] == "recurse")
    return json.loads(sentry(recording, [*sample[:2], *[sample[2]] * (depth - 1), *sample[3:]]))


@pytest.mark.needs("python:sentry_relay")
def test_relay_accepts_the_demo():
    event = relayed(json.loads((DEMO / "crash.json").read_text()))
    assert "errors" not in event
    assert len(trace(event)["frames"]) == 2


@pytest.mark.needs("python:sentry_relay", "python:sentry_sdk")
@pytest.mark.parametrize("depth", [1, 60])
def test_added_frames_are_known_after_the_sdk_and_relay(build, depth):
    """In the middle of a deep stack, Relay drops `vars` too."""
    from sentry_sdk.envelope import Envelope

    event = recursing(build, depth)
    envelope = Envelope()
    envelope.add_event(json.loads(rewritten(build, event)))
    stored = relayed(Envelope.deserialize(envelope.serialize()).get_event())
    assert "errors" not in stored
    added = [row for row in trace(stored)["frames"] if row.get("trust") == "prewalked"]
    assert len(added) == 2 * depth
    assert added[0]["vars"] == {"synthetic": "tail call", "evidence": "proven"}
    assert all("vars" in row for row in added) == (depth == 1)
    assert threads(build, stored) == threads(build, event)
    assert json.loads(rewritten(build, stored)) == stored


def test_the_mark_of_the_first_release_is_still_known(build, event):
    expected = threads(build, event)
    stored = json.loads(rewritten(build, event))
    for row in trace(stored)["frames"]:
        row.pop("vars", None), row.pop("trust", None)
    assert threads(build, stored) == expected
    assert json.loads(rewritten(build, stored)) == stored


@pytest.mark.needs("python:sentry_relay")
@pytest.mark.parametrize("is_rewritten_first", [False, True])
def test_the_frames_that_relay_leaves_out(build, is_rewritten_first):
    event = recursing(build, 400)
    stored = relayed(json.loads(rewritten(build, event)) if is_rewritten_first else event)
    (thread,) = threads(build, stored)
    inner, outer = notation(thread.frames).split(" ... ")
    assert outer.startswith("recurse ")
    if not is_rewritten_first:
        assert [len(re.findall(r"\w\b(?!\*)", part)) for part in (inner, outer)] == [200, 50]
        output = json.loads(rewritten(build, stored))
        assert threads(build, output) == [thread]
        assert json.loads(rewritten(build, output)) == output


def test_a_cut_at_an_unknown_place_proves_nothing(build, event):
    notes = {"stacktrace": {"frames": {"": {"len": 9}}}}
    event["_meta"] = {"exception": {"values": {"0": notes}}}
    assert notation(threads(build, event)[0].frames) == "sink alternate2 main"


def test_relays_notes_stay_with_their_frames(build, event):
    event["_meta"] = {"exception": {"values": {"0": {"stacktrace": {"frames": {"0": 0, "2": 2}}}}}}
    output = json.loads(rewritten(build, event))
    assert output["_meta"]["exception"]["values"]["0"]["stacktrace"]["frames"] == {"0": 0, "4": 2}


@pytest.mark.parametrize("in_app", [True, False, None])
def test_in_app_is_that_of_the_module(build, event, in_app):
    for row in trace(event)["frames"]:
        row["in_app"] = in_app
    assert [row.get("in_app") for row in added_rows(build, event)] == [in_app, in_app]


@pytest.mark.parametrize("build", BUILDS[::2])
def test_in_app_is_not_taken_from_another_module(build):
    recording = fixture_recording(build)
    sample = next(s for s in recording["landmarks"] if "static_in_library" in str(s))
    event = json.loads(event_for(recording, sample))
    for row in trace(event)["frames"]:
        row["in_app"] = True
    assert {row.get("in_app") for row in added_rows(build, event)} == {None}


@pytest.mark.parametrize(
    ("of_event", "of_rows", "expected"),
    [("java", "native", "native"), ("dart", "cocoa", "cocoa"), ("cocoa", None, None)],
)
def test_platform(build, event, of_event, of_rows, expected):
    event["platform"] = of_event
    for row in trace(event)["frames"]:
        row["platform"] = of_rows
    assert [row.get("platform") for row in added_rows(build, event)] == [expected, expected]


@pytest.mark.parametrize("contexts", ["absent", None, {}, {"os": {"name": "Linux"}}, [1], "text"])
@pytest.mark.parametrize("indent", [None, 2])
def test_annotation_keeps_the_contexts_and_is_made_once(build, event, contexts, indent):
    event |= {} if contexts == "absent" else {"contexts": contexts}
    session = Session([FIXTURES / build])
    text = session.rewrite_report(json.dumps(event, indent=indent).encode(), annotate=True)
    assert session.rewrite_report(text, annotate=True) == text
    output = json.loads(text)
    owner = output if contexts in ([1], "text") else output["contexts"]
    assert len(owner.pop("callsites")["tail_calls"]) == 2
    assert output["contexts"] == (event.get("contexts") or {})


@pytest.mark.parametrize(
    ("fields", "crashed"),
    [
        ({}, True),
        ({"mechanism": {"handled": False}}, True),
        ({"mechanism": {"handled": True}}, False),
    ],
)
def test_an_exception_that_was_handled_is_no_crash(build, event, fields, crashed):
    event["exception"]["values"][0] |= fields
    assert threads(build, event)[0].crashed is crashed


def test_a_message_is_no_crash(build, event):
    event["stacktrace"] = event.pop("exception")["values"][0]["stacktrace"]
    assert not threads(build, event)[0].crashed
