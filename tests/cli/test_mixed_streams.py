"""Streams that mix logs, JSON and envelopes, as people really have them."""

import bz2
import gzip
import io
import json
import lzma
import random
import tarfile
from itertools import pairwise

import lz4.frame
import pytest
import zstandard
from pipelines import (
    APPLE_CRASH,
    COREDUMPCTL,
    ELF,
    ERASED,
    EVENT,
    IPS,
    MACH_O,
    PRETTY_EVENT,
    SEARCH,
    TOMBSTONE,
    envelope,
    in_docker,
    in_json_message,
    in_syslog,
    minidump,
)
from support import DEMO, command

from callsites import InputError, Module, Session
from callsites.backtrace.inputs import Request
from callsites.backtrace.sources import LiveStream
from callsites.model import limits
from callsites.reports.text.dialects.tombstone import Tombstone

PACKERS = {
    "gzip": gzip.compress,
    "xz": lzma.compress,
    "bzip2": bz2.compress,
    "lz4": lz4.frame.compress,
    "zstd": zstandard.compress,
}
REPORTS = [
    EVENT,
    EVENT * 3,
    PRETTY_EVENT,
    b"[" + EVENT.strip() + b", " + EVENT.strip() + b"]\n",
    b"It crashed:\n```json\n" + PRETTY_EVENT + b"```\n",
    IPS,
    TOMBSTONE,
    TOMBSTONE.replace(b"\n", b"\r\n"),
    COREDUMPCTL,
    APPLE_CRASH,
    in_docker(TOMBSTONE),
    in_syslog(COREDUMPCTL),
    envelope((b"attachment", b'\xff\n{"\n' + TOMBSTONE), (b"event", EVENT.strip())),
]
OTHER_TEXT = [
    b"\n",
    b"caf\xe9 \xe2\x82\xac 0x7f00 #12 (done)\n",
    b"10%\r20%\r\n",
    b'{"level": "info", "type": "request", "length": 999, "frames": 30}\n',
    b"int main() {\n",
    b'{\n  "config": true\n}\n',
    EVENT[:150] + b"\n",
    envelope((b"session", b'{"status":"ok"}')),
]


@pytest.fixture(scope="module")
def session():
    with Session([ELF, MACH_O]) as opened:
        yield opened


@pytest.fixture
def run(tmp_path):
    def run(data, *options):
        (tmp_path / "in").write_bytes(data)
        return command("backtrace", *SEARCH, *options, tmp_path / "in")

    return run


class Scripted(LiveStream):
    """A pipe that delivers these chunks, and between them pauses of these seconds."""

    def __init__(self, arrivals):
        self.arrivals = lambda: iter(arrivals)


def filtered(session, arrivals):
    parts = session.parts("-", Scripted(arrivals), Request(rewrite=True))
    return b"".join(part.output for part in parts)


def in_chunks(data, chance):
    cuts = {chance.randrange(len(data)) for _ in range(chance.choice([0, 3, len(data) // 9]))}
    return [data[start:end] for start, end in pairwise(sorted({0, *cuts, len(data)}))]


@pytest.mark.parametrize("seed", range(150))
def test_any_chunks_and_pauses_give_the_same_bytes(seed, session):
    """The expected bytes are those of each piece filtered alone, so none may affect another."""
    chance = random.Random(seed)
    pieces = [chance.choice(chance.choice([REPORTS, OTHER_TEXT])) for _ in range(12)]
    alone = [filtered(session, [piece]) for piece in pieces]
    for piece, output in zip(pieces, alone, strict=True):
        assert ERASED in output if piece in REPORTS else output == piece
    assert filtered(session, in_chunks(b"".join(pieces), chance)) == b"".join(alone)
    arrivals = []
    for piece in pieces:
        arrivals += [*in_chunks(piece, chance), chance.choice([0.0, 0.01, 0.3, 5.0])]
    assert filtered(session, arrivals) == b"".join(alone)


@pytest.mark.parametrize("seed", range(60))
def test_a_long_pause_anywhere_lets_everything_out_and_loses_nothing(seed):
    chance = random.Random(seed)
    data = b"".join(chance.choices(REPORTS + OTHER_TEXT, k=5))
    chunks = in_chunks(data, chance)
    arrivals = [each for chunk in chunks for each in (chunk, 0.3, 0.7)]
    output, sizes = b"", []
    for part in Session().parts("-", Scripted(arrivals), Request(rewrite=True)):
        output += part.output
        if part.pause:
            sizes.append(len(output))
    assert output == data
    assert {sum(map(len, chunks[:count])) for count in range(2, len(chunks) + 1)} <= set(sizes)


@pytest.mark.parametrize("report", [TOMBSTONE, COREDUMPCTL, in_docker(TOMBSTONE)], ids=len)
def test_a_stack_is_taken_up_again_after_a_pause_between_its_rows(report, session):
    arrivals = [each for line in report.splitlines(True) * 2 for each in (line, 1.0, 1.0)]
    assert filtered(session, arrivals) == session.rewrite_report(report) * 2


def test_a_pause_splits_no_sample_of_a_profile(session):
    sample = [b"prog 7 1.0: cpu-clock:\n\t1 inner (a)\n", 1.0, b"\t2 outer (a)\n\n"]
    parts = session.parts("-", Scripted(sample), Request(heeds_pauses=False))
    (backtrace,) = (part.backtrace for part in parts if part.backtrace)
    frames = backtrace.threads[0].frames
    assert [frame.function for frame in frames if frame.kind != "gap"] == ["inner", "outer"]


def test_an_event_whose_writer_pauses_in_it_is_never_corrupted(session):
    whole = session.rewrite_report(EVENT)
    assert filtered(session, [EVENT[:20], 1.0, EVENT[20:], EVENT]) == whole * 2
    assert filtered(session, [EVENT[:-5], 1.0, EVENT[-5:], EVENT]) == EVENT + whole
    trickle = [each for at in range(0, len(EVENT), 50) for each in (EVENT[at : at + 50], 0.3)]
    assert filtered(session, trickle) == whole


@pytest.mark.parametrize("pause", [0.0, 0.2])
def test_one_apple_row_does_not_hold_back_a_busy_log(pause, session):
    row = b"0   libfoo.dylib   0x0000000100003f50 foo + 12\n"
    arrivals = iter([row, *[b"the log goes on\n", pause] * 5000])
    parts = session.parts("-", Scripted(arrivals), Request(rewrite=True))
    assert next(part.output for part in parts if part.output).startswith(row)
    assert 10_000 - len(list(arrivals)) < (10 if pause else 2100)


@pytest.mark.parametrize("cut", [EVENT[:8], EVENT[:200], EVENT[200:-1], EVENT[-60:-1]], ids=len)
def test_a_first_line_that_is_cut_is_named_and_costs_no_other(cut, run):
    outcome = run(cut + b"\n" + EVENT * 1000, "--format=same")
    first, *rest = outcome.out.encode().splitlines()
    assert (first, len(rest), all(ERASED in line for line in rest)) == (cut, 1000, True)
    assert (outcome.status, outcome.err.count("error"), "line 1" in outcome.err) == (2, 1, True)


@pytest.mark.parametrize("output_format", ["same", "text", "json"])
def test_json_log_lines_are_no_errors(output_format, run):
    line = b'{"level": "info", "threads": 4, "stacktrace": "main.go:3", "event_id": 7}\n'
    line += b'{"exception": "KeyError", "frames": [{"filename": "a.py"}]}\n'
    line += b'{"exception": [{"exc_type": "KeyError", "frames": [{"filename": "a.py"}]}]}\n'
    outcome = run(line + b"starting\n" + line + TOMBSTONE + line, "--format", output_format)
    assert (outcome.status, ERASED.decode() in outcome.out, "error" in outcome.err) == (
        0,
        True,
        False,
    )


@pytest.mark.parametrize("start", [b"{'", b"{oops} {"])
def test_an_event_that_is_damaged_at_its_start_is_named_and_kept(start, run):
    outcome = run(data := start + EVENT[1:], "--format=same")
    assert (outcome.status, outcome.out.encode(), "is not valid" in outcome.err) == (2, data, True)


def test_prose_among_events_is_a_log(run):
    outcome = run(b"sending:\n" + EVENT + b"sent\n" + EVENT + b"done\n", "--format=json")
    assert (outcome.status, len(outcome.objects)) == (0, 2)


def test_results_keep_the_order_of_a_mixed_input(run):
    names = [each["input"] for each in run(EVENT + TOMBSTONE + EVENT, "--format=json").objects]
    last = 2 + TOMBSTONE.count(b"\n")
    assert [name.rpartition("/")[2] for name in names] == ["in", "in", f"in:{last}"]


@pytest.mark.parametrize("event", [EVENT.strip(), PRETTY_EVENT.strip()], ids=["line", "pretty"])
@pytest.mark.parametrize(
    "wrapping",
    [
        b"[@]",
        b"[\n  @,\n  @\n]\n",
        b"[@,@]",
        b"@@",
        b"// saved by hand\n@",
        b"Here is {what} I got: @ Any idea?\n",
        b"Hello,\n\n```json\n@\n```\nThanks",
        b"```@```",
        b"\xef\xbb\xbf@\r\n\x1a",
    ],
)
def test_json_in_other_text(wrapping, event, session):
    report = wrapping.replace(b"@", event)
    assert session.rewrite_report(report) == wrapping.replace(b"@", session.rewrite_report(event))
    assert len(session.backtrace_report(report).threads) == wrapping.count(b"@")


def in_json_array(text):
    return json.dumps({"tags": ["a", "b"], "stack": text.decode().splitlines()}).encode() + b"\n"


def in_json_with_more_escapes(text):
    """As PHP writes a slash, and Go an angle bracket."""
    return in_json_message(text).replace(b"/", rb"\/").replace(b"<", rb"\u003c")


@pytest.mark.parametrize(
    "wrap", [in_docker, in_json_message, in_json_array, in_json_with_more_escapes, in_syslog]
)
@pytest.mark.parametrize("report", [TOMBSTONE, COREDUMPCTL, APPLE_CRASH], ids=len)
def test_stacks_in_the_records_of_a_logger(report, wrap, session):
    output = session.rewrite_report(wrap(report))
    assert output == wrap(session.rewrite_report(report))
    assert (ERASED in output, session.rewrite_report(output)) == (True, output)


def test_rows_in_a_json_log_leave_it_json(session):
    def wrap(text):
        return b"".join(map(in_json_message, text.splitlines()))

    assert session.rewrite_report(wrap(TOMBSTONE)) == wrap(session.rewrite_report(TOMBSTONE))


def test_an_event_in_dockers_log(session):
    assert session.rewrite_report(in_docker(EVENT)) == in_docker(session.rewrite_report(EVENT))
    with pytest.raises(InputError, match="split over several records"):
        session.rewrite_report(in_docker(PRETTY_EVENT))


def test_a_fence_that_shares_its_lines_with_a_stack(session):
    rows = b"".join(line.lstrip() for line in TOMBSTONE.splitlines(True) if b" pc " in line).strip()
    assert session.rewrite_report(b"```%s```" % rows) == b"```%s```" % session.rewrite_report(rows)
    program, listed = Module(str(DEMO / "shop")), b"0x1150\n0x1049"
    fenced, plain = (
        Session().backtrace_report(text, executable=program)
        for text in (b"```%s```" % listed, listed)
    )
    assert fenced == plain


def test_a_log_that_starts_with_numbers_is_still_a_log(session):
    numbers = b"".join(b"%d\n" % n for n in range(100))
    assert ERASED in session.rewrite_report(numbers + TOMBSTONE)
    assert ERASED in filtered(session, [numbers, 1.0, TOMBSTONE])


@pytest.mark.parametrize("packer", PACKERS)
def test_compressed_reports_and_dumps(packer, session):
    pack, data = PACKERS[packer], b"".join(REPORTS) + b"filler\n" * 100_000 + EVENT
    packed = pack(data[:1000]) + pack(data[1000:])
    assert session.rewrite_report(packed) == session.rewrite_report(data)
    assert filtered(session, in_chunks(packed, random.Random(1))) == session.rewrite_report(data)
    assert session.backtrace_report(pack(minidump())).threads[0].frames[0].address == 0x1234


@pytest.mark.parametrize("packer", PACKERS)
def test_compressed_data_that_breaks_off_gives_what_it_has_and_the_cause(packer, run):
    outcome = run(PACKERS[packer](EVENT) + PACKERS[packer](EVENT)[:-30], "--format=same")
    assert (outcome.status, ERASED.decode() in outcome.out) == (2, True)
    (line,) = (line for line in outcome.err.splitlines() if "error" in line)
    assert f"its {packer} data is cut short" in line


@pytest.mark.parametrize(
    ("start", "filling", "cause"),
    [
        (b"", b"\0", "neither a dump nor text"),
        (b"", b"A", "times its size"),
        (minidump(), b"\1", "times its size"),
        (b"MDMP", b"\1", "damaged"),
        (b"\x7fELF\2\1\1" + bytes(9) + b"\4\0" + bytes(46), b"\1", "cannot be walked"),
    ],
    ids=["zeros", "text", "minidump", "no minidump", "core"],
)
def test_a_bomb_is_refused_long_before_its_end(start, filling, cause, monkeypatch):
    if start in (b"", minidump()):
        monkeypatch.setattr(limits, "UNPACKED_DUMP_BYTES", 1 << 20)
    frame = zstandard.compress(filling * (16 << 20))
    arrivals = iter([zstandard.compress(start + filling * 100), *[frame] * 256])
    with pytest.raises(InputError, match=cause):
        Session().backtrace_report(Scripted(arrivals))
    assert len(list(arrivals)) > 230


def test_an_archive_is_named_and_not_changed(run):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo("a-folder-with-a-long-name/tombstone")
        member.size = len(TOMBSTONE)
        tar.addfile(member, io.BytesIO(TOMBSTONE))
    for data in (archive.getvalue(), gzip.compress(archive.getvalue())):
        outcome = run(data, "--format=same")
        assert "it is an archive; unpack it" in outcome.err
        assert outcome.out.encode(errors="surrogateescape") == data


def test_a_windows_minidump_is_refused(run):
    outcome = run(minidump(platform=2))
    assert (outcome.status, outcome.out) == (2, "")
    assert "it is from Windows" in outcome.err


@pytest.mark.parametrize("fault", [MemoryError, RecursionError, KeyError])
@pytest.mark.parametrize("step", ["read", "revise", "write"])
def test_an_internal_error_cuts_no_output_short(step, fault, run, session, monkeypatch):
    def fail(*arguments):
        raise fault

    filler = b"filler\n" * 50_000
    monkeypatch.setattr(Tombstone, step, fail)
    outcome = run(TOMBSTONE + filler + EVENT, "--format=same")
    assert outcome.out.encode() == TOMBSTONE + filler + session.rewrite_report(EVENT)
    assert (outcome.status, outcome.err.count("error: ")) == (2, 1)


@pytest.mark.parametrize("output_format", ["text", "json", "folded"])
def test_bidirectional_controls_are_escaped(output_format, run):
    frame = {"instruction_addr": "0x1", "function": "a\u202eb\u2066c\u200f", "filename": "\u061c"}
    event = {"threads": [{"name": "\u202d", "stacktrace": {"frames": [frame]}}] * 2}
    outcome = run(json.dumps(event, ensure_ascii=False).encode(), "--format", output_format)
    assert (outcome.out.isascii(), r"a\u202eb\u2066c\u200f" in outcome.out) == (True, True)
