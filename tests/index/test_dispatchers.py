"""A function that jumps to very many others, with an empty cache and with a warm one."""

import subprocess

from support import open_index
from truth.judging import notation

from callsites import Session
from callsites.dwarf.cfi import FrameTable
from callsites.index.functions import Functions

COUNT = 100
SOURCE = r"""
#include <stdio.h>
#define KEEP __attribute__((noinline))
extern char __executable_start[];
volatile int chosen = 7;
KEEP int sink(int n) {
  printf("#0 0x1 (%%s+%%#tx)\n", PATH, (char *)sink - __executable_start);
  char *back = __builtin_return_address(0);
  printf("#1 0x2 (%%s+%%#tx)\n", PATH, back - 1 - __executable_start);
  return n;
}
KEEP int relay(int n) { return sink(n + 1); }
%s
KEEP int dispatch(int n) { %s return 0; }
int main(void) { return dispatch(chosen) == 0; }
"""


def build(folder, *flags):
    bodies = [f"return {'relay' if n == 7 else ''}(n * {n} + chosen);" for n in range(COUNT)]
    handlers = "".join(f"KEEP int handle{n}(int n) {{ {body} }}\n" for n, body in enumerate(bodies))
    jumps = "".join(f"if (chosen == {n}) return handle{n}(n);" for n in range(COUNT))
    (folder / "a.c").write_text(SOURCE % (handlers, jumps))
    program = folder / "prog"
    words = ["cc", "-O2", "-g", "-fPIE", "-pie", f'-DPATH="{program}"', *flags]
    subprocess.run([*words, folder / "a.c", "-o", program], check=True)
    return program


def test_a_warm_run_gives_the_same_frames_from_less_dwarf(tmp_path, monkeypatch):
    report = subprocess.check_output(build(tmp_path))
    asked, compiled_at = set(), Functions._compiled_at
    monkeypatch.setattr(
        Functions, "_compiled_at", lambda self, at: asked.add(at) or compiled_at(self, at)
    )
    counts = []
    for _ in ("empty", "warm"):
        asked.clear()
        with Session() as session:
            frames = session.backtrace_report(report).threads[0].frames
        assert notation(frames) == "sink relay* handle7* dispatch* main"
        counts.append(len(asked))
    assert counts[1] < 10 < COUNT < counts[0]


def test_an_index_finds_the_same_unwind_entries_as_a_full_read(tmp_path):
    file = open_index(build(tmp_path, "-fno-asynchronous-unwind-tables")).binary.main
    data = file.section_data(".debug_frame")
    whole, indexed = (FrameTable(data, None, 8, False) for _ in range(2))
    indexed.use_index(whole.make_index())
    assert len(whole.fdes()) > COUNT
    for address in range(whole.fdes()[0].start - 2, whole.fdes()[-1].end + 2):
        expected, found = whole.fde_at(address), indexed.fde_at(address)
        assert (found and found.body) == (expected and expected.body)
