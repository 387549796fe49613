"""Runs many reports through one session, while its binaries arrive, change and vanish.

    python tools/soak.py [--reports 200000] [--builds 5000] [--megabytes 256]

The builds are copies of the fixtures, each with its own id and function names. The process may
have 256 descriptors. Afterwards, every answer that was given five seconds or more after its
build's last change is compared with that of a fresh session without a cache. The exit status is 1
if one differs, if memory rose or passed the budget, or if the rate fell.
"""

import argparse
import hashlib
import json
import os
import random
import resource
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from truth import reports
from truth.judging import event_for

from callsites import InputError, Session

FIXTURES = Path(__file__).resolve().parents[1] / "testdata" / "built"
ELF = ("elf-x86_64-gcc-dwarf5", "elf-x86_64-clang-dwarf5", "elf-arm64-gcc-dwarf4")
MACH_O = "macho-arm64-clang-dwarf5"
STATES = ("whole", "whole", "absent", "half written", "another build", "renamed")
GRACE_SECONDS = 5
PARTS = 10


def event(recording, sample):
    return event_for(recording, sample).decode()


def event_with_absent_images(recording, sample):
    """As from a phone, with the system libraries of one of three versions."""
    version = sample[0]["address"] // 4 % 3
    absent = [
        {
            "code_file": f"/system/lib64/lib{n}.so",
            "code_id": hashlib.sha1(f"{version} {n}".encode()).hexdigest(),
            "image_addr": hex((0x7000 + n) << 32),
            "image_size": 4096,
        }
        for n in range(400)
    ]
    return event({"images": recording["images"] + absent}, sample)


def writers_for(fixture):
    if fixture == MACH_O:
        return [event, reports.ips, reports.apple_crash]
    if "arm64" in fixture:
        return [event, reports.stackwalk, reports.tombstone, reports.coredumpctl]
    return [event, reports.sentry]


class Build:
    def __init__(self, number, root):
        self.number = number
        self.fixture = MACH_O if number % 50 == 7 else ELF[number % 3]
        self.folder = root / f"{number % 100}" / f"{number}"
        self.state, self.changed = "absent", float("-inf")

    def _id(self, salt=""):
        digits = hashlib.sha1(f"{self.number}{salt}".encode()).hexdigest()
        return digits[: len(RECORDINGS[self.fixture]["images"][0]["code_id"])]

    def _content(self, salt=""):
        original = bytes.fromhex(RECORDINGS[self.fixture]["images"][0]["code_id"])
        content = BINARIES[self.fixture].replace(original, bytes.fromhex(self._id(salt)))
        return content.replace(b"sink\0", b"s" + self._id(salt)[:3].encode() + b"\0")

    def become(self, state):
        """Files are written in place, as `cp` does."""
        self.changed = float("inf")
        self.folder.mkdir(parents=True, exist_ok=True)
        named, renamed = self.folder / f"app{self.number}", self.folder / f"upload{self.number}"
        path = None if state == "absent" else renamed if state == "renamed" else named
        for other in {named, renamed} - {path}:
            other.unlink(missing_ok=True)
        content = self._content("'" if state == "another build" else "")
        if path is not None:
            path.write_bytes(content[: len(content) // 2] if state == "half written" else content)
        self.state, self.changed = state, time.monotonic()

    def report(self, variant):
        chance, recording = random.Random(2 * self.number + variant), RECORDINGS[self.fixture]
        images = [
            image | {"code_file": "/app/" + Path(image["code_file"]).name}
            for image in recording["images"]
        ]
        images[0] |= {"code_file": f"/app/app{self.number}", "code_id": self._id()}
        for image in images[1:]:  # This machine's own libraries stay out of it.
            if "libchain" not in image["code_file"]:
                image["code_id"] = image["code_id"][::-1]
        writer = chance.choice(writers_for(self.fixture))
        if self.number % 100 == 3 and variant:
            writer = event_with_absent_images
        return writer({"images": images}, chance.choice(recording["landmarks"])).encode()

    def answer(self, session, variant):
        ask = session.rewrite_report if variant and self.number % 2 else session.backtrace_report
        try:
            return repr(ask(self.report(variant)))
        except InputError as error:
            return str(error)


RECORDINGS = {n: json.loads((FIXTURES / n / "recording.json").read_text()) for n in (*ELF, MACH_O)}
BINARIES = {name: (FIXTURES / name / "situations").read_bytes() for name in RECORDINGS}


def digest(answer):
    return hashlib.blake2b(answer.encode(), digest_size=8).digest()


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def lay_out(root):
    for fixture in ELF:
        (root / fixture).mkdir(parents=True)
        shutil.copy(FIXTURES / fixture / "libchain.so", root / fixture)


def pick(builds, chance):
    """Most crashes are of a few builds."""
    return builds[chance.randrange(len(builds) // 10 if chance.random() < 0.9 else len(builds))]


def keep_changing(builds, per_second, stop, changed):
    chance = random.Random(1)
    while not stop.wait(1 / per_second):
        build = pick(builds, chance)
        build.become(chance.choice(STATES))
        changed[build] += 1


def soak(root, builds, options):
    """How often each answer was given, and the figures of each part of the run."""
    answers, changed, figures = Counter(), Counter(), []
    chance, stop = random.Random(0), threading.Event()
    changer = threading.Thread(target=keep_changing, args=[builds, options.changes, stop, changed])

    def ask(session, build, variant):
        state, since, now = build.state, build.changed, time.monotonic()
        answer = build.answer(session, variant)
        if now - since >= GRACE_SECONDS and build.changed == since:
            answers[build, state, variant, digest(answer)] += 1

    with Session([root], memory_budget=options.megabytes << 20) as session:
        changer.start()
        try:
            for part in range(PARTS):
                started, most = time.process_time(), 0
                for number in range(options.reports // PARTS):
                    ask(session, pick(builds, chance), chance.randrange(2))
                    most = most if number % 20 else max(most, resident_megabytes())
                rate = options.reports / PARTS / (time.process_time() - started)
                figures.append((most, rate))
                print(
                    f"part {part + 1}: {most:.0f} MB, {rate:.0f} reports a CPU second, "
                    f"{len(os.listdir('/proc/self/fd'))} descriptors, {changed.total()} changes",
                    flush=True,
                )
        finally:
            stop.set()
            changer.join()
        time.sleep(GRACE_SECONDS)
        for build in changed:
            ask(session, build, 0)
    return answers, figures


def count_wrong(root, answers):
    """Each build is put back as it was, but alone, so that a fresh session starts quickly."""
    shutil.rmtree(root)
    lay_out(root)
    wrong = 0
    for (build, state, variant, given), count in answers.items():
        build.become(state)
        expected = build.answer(Session([root], cache=False), variant)
        shutil.rmtree(build.folder.parent)
        if digest(expected) != given:
            wrong += count
            print(f"build {build.number}, {state}: {count} answers were not {expected}")
    return wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=200_000)
    parser.add_argument("--builds", type=int, default=5_000)
    parser.add_argument("--megabytes", type=int, default=256, help="the session's budget")
    parser.add_argument("--changes", type=float, default=5, help="of files, each second")
    parser.add_argument("--short", action="store_true", help="too short to show any trend")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CALLSITES_CACHE_DIR"] = f"{folder}/cache"
        root = Path(folder, "builds")
        lay_out(root)
        builds = [Build(number, root) for number in range(options.builds)]
        for build in builds:
            build.become("whole" if build.number % 10 else "absent")
            build.changed = float("-inf")
        for build in builds[:10]:  # What is imported on the way is no part of the budget.
            build.answer(Session([build.folder, root / ELF[0]], cache=False), 0)
        before = resident_megabytes()
        answers, figures = soak(root, builds, options)
        wrong = count_wrong(root, answers)
    memory, rates = zip(*figures, strict=True)
    print(f"{answers.total()} answers were compared with {len(answers)} fresh sessions'.")
    print(f"{wrong} differed. Memory was {before:.0f} MB before the session.")
    checks = {
        "answers differ": wrong > 0 or not answers,
        # The allocator wastes some, and this program's own records take some.
        "memory passed the budget": max(memory) > before + 1.25 * options.megabytes + 16,
        "memory rose": not options.short and memory[-1] > 1.1 * max(memory[: PARTS // 2]),
        "the rate fell": not options.short and sum(rates[-3:]) < 0.8 * sum(rates[2:5]),
    }
    failures = [name for name, has_failed in checks.items() if has_failed]
    print(", ".join(failures) or "passed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
