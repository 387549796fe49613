"""Messages and imports across Mach-O modules that lld links, where some libraries are absent."""

import json

import pytest
from score_frameworks import LOAD_ADDRESS
from truth.building import LLVM, run

from callsites import Session

pytestmark = pytest.mark.needs("clang-22", LLVM / "ld64.lld", LLVM / "llvm-objdump")

SOURCES = {
    "libobjc.c": """
        void *_objc_empty_cache, *binder __asm__("dyld_stub_binder");
        void objc_msgSend(void (*method)(void)) { method(); }
        void objc_msgSendSuper2(void (*method)(void)) { (method + 1)(); }""",
    "libshop.c": """
        volatile int total;
        __attribute__((noinline)) void book(void) { total++; }
        void pay(void) { total += 2; book(); }""",
    "libother.c": "void unrelated(void) {}",
    "librival.c": "void book(void); void pay(void) { book(); }",
    "app.m": """
        void pay(void), unrelated(void);
        volatile int count;
        __attribute__((noinline)) void store(void) { count++; }
        __attribute__((objc_root_class)) @interface Base @end
        @implementation Base - (void)save { count += 2; store(); } @end
        @interface Cart : Base @end
        @implementation Cart - (void)save { count += 3; [super save]; count++; } @end
        @interface Cart (Extra) @end
        @implementation Cart (Extra) + (void)clear { count += 4; store(); } @end
        __attribute__((objc_root_class)) @interface Stranger @end
        @implementation Stranger - (void)save { count += 5; store(); } @end
        void send(Class cart) { [cart clear]; count++; }
        int main(void) { pay(); unrelated(); return 0; }""",
}
LAYOUTS = {
    "pointers": ["-no_fixup_chains", "-objc_stubs_fast"],
    "distances": ["-fixup_chains", "-objc_relative_method_lists", "-objc_stubs_small"],
}


@pytest.fixture(scope="module", params=LAYOUTS)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("apple")
    link = [LLVM / "ld64.lld", "-arch", "arm64", "-platform_version", "ios", "16.0", "16.0"]
    for name, source in SOURCES.items():
        (folder / name).write_text(source)
        stem = name.partition(".")[0]
        run("clang-22", "--target=arm64-apple-ios16", "-O2", "-w", "-c", name, cwd=folder)
        options = ["-dylib", "-undefined", "dynamic_lookup", "-install_name", f"/gone/{stem}"]
        if stem == "app":
            options = ["libother", "libshop", "libobjc", *LAYOUTS[request.param]]
        run(*link, f"{stem}.o", *options, "-o", stem, cwd=folder)
    return folder


def row(folder, module, function, is_caller=False):
    """The image and the offset of a function's entry, or of the end of its first call."""
    listing = run(LLVM / "llvm-objdump", "-d", f"--disassemble-symbols={function}", folder / module)
    lines = [line for line in listing.splitlines() if "\t" in line and ": " in line]
    line = next(line for line in lines if not is_caller or "\tbl\t" in line)
    return module, int(line.partition(":")[0], 16) % (1 << 32) + 4 * is_caller


def erased(folder, present, *rows):
    modules = list(dict.fromkeys([*(module for module, _ in rows), *present]))
    images = [
        {"path": f"/gone/{name}", "base": LOAD_ADDRESS + (number << 24)}
        for number, name in enumerate(modules)
    ]
    frames = [{"imageIndex": modules.index(module), "imageOffset": at} for module, at in rows]
    report = json.dumps({"usedImages": images, "threads": [{"frames": frames}]})
    with Session([folder / name for name in present], likely=True) as session:
        frames = session.backtrace_report(report.encode()).threads[0].frames
    return [(frame.function, frame.evidence) for frame in frames if frame.kind == "tail_call"]


@pytest.mark.parametrize("present", [["app"], ["app", "libobjc"]])
def test_a_message_leads_to_a_category_s_method_and_its_dispatcher_is_no_frame(folder, present):
    rows = row(folder, "app", "_store"), row(folder, "app", "_send", True)
    assert erased(folder, present, *rows) == [("+[Cart(Extra) clear]", "likely")]


def test_a_message_to_super_leads_to_the_ancestor_s_method(folder):
    rows = row(folder, "app", "_store"), row(folder, "app", "-[Cart save]", True)
    assert erased(folder, ["app"], *rows) == [("-[Base save]", "likely")]


def test_other_absent_libraries_spoil_no_proof(folder):
    rows = row(folder, "libshop", "_book"), row(folder, "app", "_main", True)
    assert erased(folder, ["app", "libshop"], *rows) == [("pay", "proven")]


def test_a_namesake_in_another_library_is_not_taken_for_the_absent_one(folder):
    rows = row(folder, "libshop", "_book"), row(folder, "app", "_main", True)
    assert erased(folder, ["app", "librival"], *rows) == []
