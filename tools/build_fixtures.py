"""Rebuilds the binaries and recordings in testdata/ from testdata/programs/.

Needs the tools that .ci/run installs.
"""

import json
import shutil
from pathlib import Path

from truth.building import PROGRAMS, Toolchain, build_situations
from truth.recording import record
from truth.reports import sentry
from truth.tracing import trace_elf

TESTDATA = PROGRAMS.parent
COMMITTED = [
    Toolchain("gcc", "x86_64", 5),
    Toolchain("gcc", "arm64", 4),
    Toolchain("clang", "x86_64", 5),
    Toolchain("clang", "arm64", 5, "macho"),
]


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def made_portable(recording, folder):
    """Keeps only what the fixture's own files can answer, and none of this machine's paths."""
    own = [i for i in recording["images"] if Path(i["code_file"]).parent == folder]
    spans = [
        range(int(i["image_addr"], 16), int(i["image_addr"], 16) + i["image_size"]) for i in own
    ]
    recording["moments"] = [
        sample
        for sample in recording["moments"]
        if all(any(frame["address"] in span for span in spans) for frame in sample)
    ]
    for image in recording["images"]:
        image["code_file"] = f"/{'app' if image in own else 'lib'}/{Path(image['code_file']).name}"
    return recording


def build_demo():
    folder = fresh(TESTDATA / "demo")
    Toolchain("gcc").compile("demo", "shop.c", "-o", folder / "shop")
    recording = made_portable(record(*trace_elf(folder / "shop", "x86_64"), "x86_64"), folder)
    (folder / "crash.json").write_text(sentry(recording, recording["moments"][-1]))


def main():
    build_demo()
    for toolchain in COMMITTED:
        folder = fresh(TESTDATA / "built" / str(toolchain))
        flags = ["-Wl,-z,max-page-size=4096"] if toolchain.container == "elf" else []
        flags += (
            ["-gz=zstd"] if (toolchain.compiler, toolchain.container) == ("clang", "elf") else []
        )
        recording = made_portable(build_situations(toolchain, folder, flags), folder)
        (folder / "recording.json").write_text(json.dumps(recording) + "\n")


if __name__ == "__main__":
    main()
