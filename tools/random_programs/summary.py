"""Adds up the verdicts, and prints them."""

from collections import Counter, defaultdict

from random_programs import verdicts
from random_programs.reading import KINDS

WRONG_LINE_LIMIT = 0.005
_CHECKED = (
    *("programs", "inputs", "physical frames", "tail-call frames", "inlined frames", "names"),
    *("certain gaps", "lines", "arguments", "arguments unavailable", "erased", "recovered"),
    *("tail calls not judged", "twins that no file names", "likely right", "likely wrong"),
)
_SHARES = {
    "recall": ("recovered", "erased"),
    "wrong lines": (verdicts.WRONG_LINE, "lines"),
    "  of physical frames": ("wrong physical lines", "physical lines"),
    "  of tail-call frames": ("wrong tail-call lines", "tail-call lines"),
}


def fault_lines(truth, results, shows_lines):
    """A program's faults under its build command, each once with the inputs that show it."""
    inputs = defaultdict(list)
    for result in results:
        for fault in dict.fromkeys(result.verdict.faults):
            if shows_lines or fault.kind != verdicts.WRONG_LINE:
                inputs[fault].append(result.file)
    seed = f"seed {truth['seed']}"
    lines = [f"{seed}: {f.kind}: {f.text} ({' '.join(files)})" for f, files in inputs.items()]
    lines += [f"{seed}: no truth: {text.splitlines()[0][:400]}" for text in truth["problems"]]
    return [f"{seed}: built by: {truth['command']}", *lines] if lines else []


class Summary:
    def __init__(self):
        self.by_kind = defaultdict(Counter)
        self.programs = self.crashes = self.problems = 0

    def add(self, truth, results):
        self.programs += 1
        self.crashes += len(truth["crashes"])
        self.problems += len(truth["problems"])
        for result in results:
            for column in (result.kind, "all"):
                self.by_kind[column].update(result.verdict.counts)
                self.by_kind[column]["inputs"] += 1
        for column in {result.kind for result in results} | {"all"}:
            self.by_kind[column]["programs"] += bool(results)

    @property
    def has_passed(self):
        total = self.by_kind["all"]
        false = sum(total[kind] for kind in verdicts.FAULTS if kind != verdicts.WRONG_LINE)
        has_sound_lines = total[verdicts.WRONG_LINE] <= WRONG_LINE_LIMIT * total["lines"]
        return total["inputs"] > 0 and not false and has_sound_lines

    def heading(self):
        return (
            f"{self.programs} programs, {self.crashes} crashes; "
            f"{self.problems} builds or runs gave no truth and were left out"
        )

    def table(self):
        columns = [*KINDS, "all"]
        counts = [self.by_kind[column] for column in columns]
        rows = {"": columns}
        rows |= {name: [each[name] for each in counts] for name in (*_CHECKED, *verdicts.FAULTS)}
        for name, (part, whole) in _SHARES.items():
            rows[name] = [f"{c[part] / c[whole]:.2%}" if c[whole] else "-" for c in counts]
        return "\n".join(
            f"{name:<25}" + "".join(f"{cell:>9}" for cell in cells) for name, cells in rows.items()
        )
