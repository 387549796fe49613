"""Sentry envelopes, with Sentry's own SDK and Relay on either side of the filter."""

import io
import json

import pytest
from pipelines import ELF, ERASED, EVENT, PRETTY_EVENT, SEARCH, TOMBSTONE, envelope, minidump
from support import command

from callsites import InputError, Session

with_sdk = pytest.mark.needs("python:sentry_sdk")
# Taken for anything but an attachment, these bytes would be changed.
ATTACHMENT = bytes(range(256)) + b"\n" + TOMBSTONE + EVENT


def from_sdk(event=True):
    from sentry_sdk.envelope import Envelope, Item

    made = Envelope(headers={"event_id": "9ec79c33ec9942ab8353589fcb2e04dc"})
    made.add_session({"sid": "1", "status": "crashed"})
    made.add_item(Item(ATTACHMENT, type="attachment", filename="log.bin"))
    if event:
        made.add_event(json.loads(EVENT) | {"message": "caf\xe9"})
    made.add_item(Item(b"", type="attachment", filename="empty"))
    made.add_item(
        Item(minidump(), headers={"attachment_type": "event.minidump"}, type="attachment")
    )
    return made


def filtered(data, folder, *options):
    (folder / "in").write_bytes(data)
    outcome = command("backtrace", *SEARCH, "--format=same", *options, folder / "in")
    assert outcome.status == 0, outcome.err
    return outcome.out.encode(errors="surrogateescape")


def functions(event):
    rows = event["exception"]["values"][0]["stacktrace"]["frames"]
    return [row["function"] for row in rows if "function" in row]


@with_sdk
@pytest.mark.parametrize("options", [[], ["--annotate"]], ids=str)
def test_the_sdk_reads_what_it_wrote_with_only_the_event_changed(options, tmp_path):
    from sentry_sdk.envelope import Envelope

    before = from_sdk()
    output = filtered(before.serialize(), tmp_path, *options)
    after = Envelope.deserialize_from(io.BytesIO(output))
    changed = [
        old.type
        for old, new in zip(before, after, strict=True)
        if old.get_bytes() != new.get_bytes()
    ]
    assert (after.headers, changed) == (before.headers, ["event"])
    assert ERASED.decode() in json.dumps(after.get_event())
    assert filtered(output, tmp_path, *options) == output
    assert filtered(before.serialize() * 3, tmp_path, *options) == output * 3


@with_sdk
@pytest.mark.needs("python:sentry_relay")
def test_the_marks_survive_relay(tmp_path):
    from sentry_relay.processing import StoreNormalizer
    from sentry_sdk.envelope import Envelope

    event = Envelope.deserialize(filtered(from_sdk().serialize(), tmp_path)).get_event()
    normalised = StoreNormalizer(remove_other=True).normalize_event(event)
    assert (normalised.get("errors"), functions(normalised)) == (None, ["alternate1", "alternate3"])
    (thread,) = Session([ELF]).backtrace_report(json.dumps(normalised).encode()).threads
    kinds = {frame.function: frame.kind for frame in thread.frames}
    assert (kinds["alternate1"], kinds["alternate3"]) == ("tail_call", "tail_call")


@with_sdk
@pytest.mark.parametrize("has_event", [True, False])
def test_a_minidump_attachment_is_read_as_a_dump(has_event, tmp_path):
    (tmp_path / "in").write_bytes(from_sdk(has_event).serialize())
    outcome = command("backtrace", *SEARCH, "--format=json", tmp_path / "in")
    *events, dump = outcome.objects
    assert (outcome.status, len(events)) == (0, has_event)
    assert (dump["threads"][0]["id"], dump["threads"][0]["frames"][0]["address"]) == (7, "0x1234")


@pytest.mark.parametrize("ending", [b"\n", b""])
def test_items_with_and_without_a_length(ending):
    session = Session([ELF])
    event, pretty = (session.rewrite_report(text.strip()) for text in (EVENT, PRETTY_EVENT))
    start = b'{}\n{"type":"session"}\n{"sid":"1"}\n{"type":"event"}\n'
    assert session.rewrite_report(start + EVENT.strip() + ending) == start + event + ending
    output = session.rewrite_report(envelope((b"event", PRETTY_EVENT.strip()))[:-1] + ending)
    assert output == envelope((b"event", pretty))[:-1] + ending


def test_an_envelope_without_a_stack_is_no_error(tmp_path):
    data = envelope((b"session", b'{"sid":"1"}'), (b"event", b'{"message":"hello"}'))
    assert filtered(data, tmp_path) == data
    outcome = command("backtrace", tmp_path / "in")
    assert (outcome.status, "no item of the envelope has a stack" in outcome.err) == (0, True)


@pytest.mark.parametrize("kind", [b"event", b"attachment"])
def test_an_envelope_that_is_cut_short_passes_unchanged(kind, tmp_path):
    (tmp_path / "in").write_bytes(data := envelope((kind, EVENT))[:-40])
    outcome = command("backtrace", *SEARCH, "--format=same", tmp_path / "in")
    assert (outcome.status, outcome.out.encode()) == (2, data)
    with pytest.raises(InputError, match="ends before its last item"):
        Session().backtrace_report(data)
