"""Builds a seed's program, crashes it several times, and keeps each crash beside its truth.

A seed's folder has the sources, the binaries, the inputs for `callsites`, and `truth.json`, which
is written last. The inputs name the binaries by their paths, so the folder cannot be moved.
"""

import json
import shutil
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path
from random import Random

import zstandard
from truth.building import run
from truth.judging import event_for

from random_programs import toolchains
from random_programs.binaries import Binary, Process
from random_programs.generating import generate
from random_programs.pairing import PairingError, pair
from random_programs.routes import pick_route
from random_programs.running import Runner, debugger_report
from random_programs.source import write_program
from random_programs.stacks import stack_at_crash

CRASHES_PER_PROGRAM = 4
SHARES = {"asan": 0.05, "gdb": 0.08, "lldb": 0.06, "glibc": 0.5}
"""Of the programs, how many are read in each of these ways. Those with ASan leave no cores."""


class NoTruthError(Exception):
    """A run did not do what its source says, so nothing can be judged by it."""


def load_or_build(seed, work):
    """The truth about a seed's crashes. `problems` lists what could not be built or confirmed."""
    folder = work / str(seed)
    path = folder / "truth.json"
    if not path.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(_Builder(seed, folder, work / "support").build()))
        unfinished.rename(path)
    return json.loads(path.read_text())


class _Builder:
    def __init__(self, seed, folder, support):
        self.random, self.folder, self.support = Random(seed), folder, support
        self.toolchain = toolchains.pick_toolchain(self.random, SHARES["asan"])
        self.program = generate(self.random, self.toolchain)
        self.truth = {"seed": seed, "arch": self.toolchain.arch, "crashes": [], "problems": []}

    def build(self):
        files, lines = write_program(self.program)
        for name, text in files.items():
            (self.folder / name).write_text(text)
        try:
            binaries = self._compile()
            runner = Runner(self.folder / "prog", self.toolchain.arch, self.support)
        except RuntimeError as error:
            self.truth["problems"].append(f"not built: {error}")
            return self.truth
        for number, (route, ending, debuggers) in enumerate(self._plan(lines)):
            try:
                with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                    outcome = runner.run(route, Path(scratch), ending)
                    process = Process(outcome.memory_map, binaries, self.toolchain.arch)
                    crash = self._establish(route, outcome, process)
                    inputs = self._inputs(crash, outcome, process, ending, debuggers)
            except (NoTruthError, PairingError, RuntimeError, subprocess.TimeoutExpired) as error:
                self.truth["problems"].append(f"crash {number}: {error}")
                continue
            for kind, (suffix, data) in inputs.items():
                crash["inputs"][kind] = f"{number}.{suffix}"
                (self.folder / f"{number}.{suffix}").write_bytes(data)
            self.truth["crashes"].append(crash)
        return self.truth

    def _compile(self):
        toolchain, folder = self.toolchain, self.folder
        commands = toolchains.build_commands(toolchain, self.program, folder, self.support)
        self.truth["command"] = toolchains.as_shell(commands)
        if toolchain.stripping != "none":
            self.truth["command"] += f"  # then stripped: {toolchain.stripping}"
        for command in commands:
            run(*command, cwd=folder)
        paths = [path for path in (folder / "prog", folder / "libpart.so") if path.exists()]
        wholes = [toolchains.strip(toolchain, path) for path in paths]
        visible = b"".join(
            p.read_bytes() for p in (paths if toolchain.stripping == "all" else wholes)
        )
        # A method is sought as it is mangled, since its class may be named without it.
        self.truth["unnamed"] = [
            function.name
            for function in self.program.functions
            if (function.name + ("3run" if function.is_method else "")).encode() not in visible
        ]
        return [Binary(p, toolchain.arch, whole) for p, whole in zip(paths, wholes, strict=True)]

    def _plan(self, lines):
        """Each crash's route, how it is to be reported, and the debuggers that read its core."""
        drawn = [
            pick_route(self.random, self.program, lines) for _ in range(CRASHES_PER_PROGRAM * 2)
        ]
        distinct = {tuple(route.choices): route for route in drawn}
        routes = list(distinct.values())[:CRASHES_PER_PROGRAM]
        if self.toolchain.has_asan:
            endings = ["asan", "asan-unsymbolised"]
            return [(route, ending, []) for route, ending in zip(routes, endings, strict=False)]
        debuggers = [name for name in ("gdb", "lldb") if self.random.random() < SHARES[name]]
        if self.toolchain.arch != "x86_64":
            debuggers = []
        plan = [(route, "core", debuggers if n < 2 else []) for n, route in enumerate(routes)]
        # glibc's own walk stops at a pc of 0, and crashes on a smashed stack.
        if self.random.random() < SHARES["glibc"] and routes[-1].crash not in (
            "null call",
            "smash",
        ):
            plan.append((routes[-1], "glibc", []))
        return plan

    def _establish(self, route, outcome, process):
        """The truth about one crash, once its log and its trace have confirmed the route."""
        count = len(route.notes)
        if outcome.notes[:count] != route.notes or any(outcome.notes[count:]):
            raise NoTruthError(f"logged {outcome.notes[: count + 1]}, not {route.notes}")
        handler = self.program.signal_handler and self.program.signal_handler.name
        stack = stack_at_crash(process, outcome.trace, handler, outcome.signal_return)
        pair(stack, route.activations)
        activations = [activation._asdict() for activation in route.activations]
        for activation in activations:
            activation["arguments"] = {
                name: process.address_of(value) if isinstance(value, str) else value
                for name, value in activation["arguments"].items()
            }
        return {
            "route": "".join(map(str, route.choices)),
            "way": route.crash,
            "activations": activations,
            "frames": [asdict(frame) for frame in reversed(stack)],
            "module_starts": {binary.path.name: start for binary, start in process.starts.items()},
            "inputs": {},
        }

    def _inputs(self, crash, outcome, process, ending, debuggers):
        """The file suffix and the bytes of each kind of input."""
        if ending == "glibc":
            if "[0x" not in outcome.errors:
                raise NoTruthError(f"glibc's own walk crashed: {outcome.errors}")
            return {"glibc": ("glibc.txt", outcome.errors.encode())}
        inputs = {"event": ("event.json", event_for({"images": process.images()}, crash["frames"]))}
        if ending != "core":
            return inputs | {"asan": ("asan.txt", outcome.errors.encode())}
        if outcome.core is None:
            raise NoTruthError(f"it left no core: {outcome.errors}")
        inputs["core"] = ("core.zst", zstandard.compress(outcome.core.read_bytes(), 1))
        for debugger in debuggers:
            text = debugger_report(debugger, self.folder / "prog", outcome.core)
            inputs[debugger] = (f"{debugger}.txt", text.encode())
        return inputs
