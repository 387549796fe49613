"""The traps in what GDB, LLDB, the sanitizers, glibc and perf really print."""

import re
import shutil

import pytest
from real_tools import KEEP, built, grouped, printed, threads, with_debuggers
from support import LIBC, command
from truth.building import LLVM, Toolchain, run
from truth.crashing import crash
from truth.judging import notation

from callsites import Module, Session

GCC, CLANG = Toolchain("gcc"), Toolchain("clang")
DEBUGGERS = {
    "gdb": lambda program, core: ["gdb", "-nx", "-batch", "-ex", "bt", program, core],
    "lldb": lambda program, core: [LLVM / "lldb", "-x", "-b", "-c", core, program, "-o", "bt"],
    "eu-stack": lambda program, core: ["eu-stack", "-i", "-m", "--core", core],
}


def debugged(debugger, program, *arguments):
    core, _ = crash(program.parent / "run", program, *arguments)
    return printed(*DEBUGGERS[debugger](program, core))


def chain(report, *paths):
    """That of the first stack, without the inlined calls."""
    return notation([f for f in threads(report, *paths)[0].frames if f.kind != "inlined"])


SPLIT_RECURSION = """
int printf(const char *, ...);
int descend(int depth) {
    if (__builtin_expect(depth <= 0, 1)) return depth;
    if (count == -7) printf("%d %d\\n", depth, count);
    if (depth == 1) *nowhere = printf("%d\\n", count) + printf("%d\\n", depth);
    count += descend(depth - 1);
    return count + printf("%d\\n", depth);
}
int (*volatile entry)(int) = descend;
int main(int n, char **words) { return entry(n + 4) + 1; }
"""


@with_debuggers
@pytest.mark.parametrize("options", [[], ["-i"]], ids=str)
@pytest.mark.parametrize("level", ["-O2", "-O3"])
def test_eu_stack_on_the_recursion_of_a_split_function(tmp_path, options, level):
    program = built(tmp_path, SPLIT_RECURSION, level)
    assert "descend.part.0" in run("nm", program)
    core, _ = crash(tmp_path / "run", program)
    stack = printed("eu-stack", *options, "--core", core)
    (thread,) = threads(stack, program)
    assert [(f.kind, f.address) for f in thread.frames if f.kind != "gap"] == [
        (f.kind, f.address) for f in threads(core, program)[0].frames if f.kind != "gap"
    ]


ASAN_CRASHES = """
#include <pthread.h>
#include <stdlib.h>
void (*volatile nothing)(void);
KEEP void release(void *block) { free(block); count++; }
KEEP void *worker(void *unused) { return (void *)(long)*nowhere; }
int main(int n, char **words) {
    pthread_t thread;
    void *block = malloc(1);
    if (words[1][0] == 't') pthread_create(&thread, 0, worker, 0), pthread_join(thread, 0);
    if (words[1][0] == 'n') nothing();
    if (words[1][0] == 'l') count = malloc(-2L * n) != 0;
    release(block), release(block);
}
"""


def test_what_asan_prints_around_a_crash(tmp_path):
    program = built(tmp_path, ASAN_CRASHES, "-fsanitize=address", "-pthread")
    in_thread = printed(program, "thread")
    assert b"created by" in in_thread.partition(b"SUMMARY")[2]
    assert grouped(in_thread * 2, program, tmp_path) == [(2, "null pointer dereference in worker")]
    null = Session().backtrace_report(printed(program, "null"), executable=Module(str(program)))
    assert null.threads[0].frames[0][:3] == ("physical", 0, None)
    assert null.threads[0].frames[0].module is None
    large = Session().backtrace_report(printed(program, "large"))
    assert large.crash.kind == "allocation-size-too-big"
    (tmp_path / "twice").write_bytes(printed(program, "free"))
    assert re.search(r"in +release at prog.c:7\n", command("-d", program, tmp_path / "twice").out)


@with_debuggers
def test_two_sessions_in_one_log_have_their_own_load_addresses(crashes, tmp_path):
    cores = [crash(tmp_path / name, crashes, "plain")[0] for name in "ab"]
    log = b"".join(printed(*DEBUGGERS["gdb"](crashes, core)) for core in cores)
    assert [notation(t.frames) for t in threads(log, crashes)] == ["sink relay* plain main"] * 2


STALE = """
KEEP int store(int *p) { return *p + count; }
KEEP int book(int *p) { return store(p + 4); }
KEEP int pay(void) { return book(nowhere) + 1; }
int main(void) { return pay() + 1; }
"""


@with_debuggers
@pytest.mark.parametrize("flags", [[], ["-no-pie"]], ids=str)
@pytest.mark.parametrize("tool", ["gdb", "lldb", "asan"])
def test_a_later_build_with_the_same_code_but_other_lines(tool, flags, tmp_path):
    flags = [*flags, "-fsanitize=address"] if tool == "asan" else flags
    program = built(tmp_path, STALE, *flags)
    report = printed(program) if tool == "asan" else debugged(tool, program)
    assert chain(report, program).startswith("store book* pay main")
    built(tmp_path, "\n" + STALE.replace("book", "lend"), *flags)
    result = Session([program]).backtrace_report(report)
    assert "lend" not in notation(result.threads[0].frames)
    assert any("the very build" in notice for notice in result.notices)


@with_debuggers
def test_a_line_that_gdb_cuts_to_16_bits(tmp_path):
    source = STALE.replace("KEEP int pay", "#line 70000\nstatic int pay")
    program = built(tmp_path, source)
    assert chain(debugged("gdb", program), program) == "store book* main"


@with_debuggers
@pytest.mark.parametrize("debugger", DEBUGGERS)
def test_a_library_that_is_found_but_fits_several_places(debugger, tmp_path):
    """Its function is running, and has not made the tail call that it could."""
    library = """int (*volatile hook)(void);
    int wide(int *p) { asm volatile(".fill 9000, 1, 0x90"); count = *p; return hook(); }"""
    built(tmp_path, library, "-shared", "-fPIC", "-g0", name="libwide.so")
    source = """int wide(int *);
    KEEP int relay(int *p) { return wide(p); }
    int main(void) { return relay(0) + 1; }"""
    program = built(tmp_path, source, "-g1", "-L.", "-lwide", f"-Wl,-rpath,{tmp_path}")
    report = debugged(debugger, program)
    assert chain(report, program).startswith("wide relay* main")
    # Without the library's name, nothing says that the first frame is in it.
    bare = re.sub(rb" from \S+| - \S+", b"", report)
    assert "wide*" not in chain(bare, program)
    assert "..." not in chain(bare, program)


def test_an_address_in_a_library_that_is_not_listed(tmp_path):
    built(
        tmp_path,
        "int (*hook)(void); int api(void) { return hook(); }",
        "-shared",
        "-fPIC",
        name="libapi.so",
    )
    linking = ["-no-pie", "-L.", "-lapi", f"-Wl,-rpath,{tmp_path}"]
    program = built(tmp_path, "int api(void); int main(void) { return api() + 1; }", *linking)
    call = int(re.search(r"(\w+):.*call.*<api@plt>", run("objdump", "-d", program))[1], 16)
    (thread,) = Session().backtrace([0x7F0000001104, call + 5], [Module(str(program))]).threads
    assert notation(thread.frames) == "None main"


@with_debuggers
@pytest.mark.needs("g++")
def test_inlined_rows_that_lldb_does_not_mark(tmp_path):
    (tmp_path / "a.cc").write_text(
        KEEP
        + """
    #include <functional>
    KEEP int store(int n) { return *nowhere = n; }
    KEEP int book(int n) { return store(n + 1); }
    int main(int n, char **) {
        auto inner = [&] { count++; return book(n) + 1; };
        std::function<int()> outer = [&] { count++; return inner() + 1; };
        asm volatile("" : : "r"(&outer) : "memory");
        return outer() + 1;
    }"""
    )
    GCC.compile(tmp_path, "a.cc", "-o", "a", cxx=True)
    core, _ = crash(tmp_path / "run", tmp_path / "a")
    report = printed(*DEBUGGERS["lldb"](tmp_path / "a", core))
    expected = notation(threads(core)[0].frames).partition(" __libc")[0]
    assert expected.startswith("store book* ")
    assert notation(threads(report, tmp_path / "a")[0].frames).startswith(expected)


@with_debuggers
def test_lldb_without_debug_information(tmp_path):
    """Its rows end in `+ 12`, as those of a list of addresses may."""
    nested = "".join(f"KEEP int f{n + 1}(void) {{ return f{n}() + 1; }}\n" for n in range(9))
    source = (
        STALE.replace("int main", "KEEP int f0") + nested + "int main(void) { return f9() + 1; }"
    )
    program = built(tmp_path, source, "-g0")
    assert chain(debugged("lldb", program), program).startswith("store book* pay f0")


LOGGING = """
#include <execinfo.h>
char table[SIZE];
KEEP int leaf(int n) { void *a[16]; backtrace_symbols_fd(a, backtrace(a, 16), 1); return count; }
KEEP int relay(int n) { return leaf(n + count); }
int main(int n, char **words) { return relay(n) + 1; }
"""


@pytest.mark.parametrize("flags", [["-no-pie"], ["-Wl,-Ttext-segment=0x200000"]], ids=str)
def test_an_image_that_is_larger_than_its_base_address(flags, tmp_path):
    report = printed(built(tmp_path, LOGGING, "-DSIZE=8<<20", *flags))
    assert chain(report).startswith("leaf relay* main")
    assert not threads(report)[0].crashed


@pytest.mark.parametrize("flags", [[], ["-rdynamic"], ["-no-pie"]], ids=str)
@pytest.mark.parametrize(
    "title", ["nginx: worker process", "sshd: me [priv]", "fpm: master (/etc/a.conf)", "/bin/sh"]
)
def test_a_process_title(title, flags, tmp_path):
    program = built(tmp_path, LOGGING, "-DSIZE=1", *flags)
    report = printed("bash", "-c", 'exec -a "$0" "$1"', title, program)
    for prefix in (b"", b"Jan  2 10:00:00 host app[7]: "):
        (tmp_path / "log").write_bytes(b"".join(prefix + row for row in report.splitlines(True)))
        rows = command(
            "backtrace", "--format=same", "--exe", program, tmp_path / "log"
        ).out.splitlines()
        assert re.fullmatch(
            rf"{re.escape(prefix.decode() + title)}\(.* relay \[tail call\]", rows.pop(1)
        )
        assert rows == (tmp_path / "log").read_text().splitlines()


def test_text_that_touches_the_first_row_is_not_repeated(tmp_path):
    program = built(tmp_path, LOGGING, "-DSIZE=1")
    report = printed(program).decode()
    for text in ("<a><system-err>", '1,"', "Backtrace:", "<![CDATA[", "at 10:00 stack="):
        (tmp_path / "log").write_text(text + report)
        rows = command("--format=same", "-d", tmp_path, tmp_path / "log").out.splitlines()
        assert re.fullmatch(rf"{re.escape(str(program))}\(.* relay \[tail call\]", rows.pop(1))
        assert rows == (text + report).splitlines()


def test_a_title_is_not_taken_for_another_program(crashes, tmp_path):
    report = printed("bash", "-c", 'exec -a worker "$0"', built(tmp_path, LOGGING, "-DSIZE=1"))
    (tmp_path / "log").write_bytes(report)
    assert (
        command("backtrace", "--format=same", "--exe", crashes, tmp_path / "log").out
        == report.decode()
    )


def test_a_path_with_spaces(tmp_path):
    (tmp_path / "My App").mkdir()
    assert chain(printed(built(tmp_path / "My App", LOGGING, "-DSIZE=1"))).startswith(
        "leaf relay* main"
    )


HANDLING = """
#include <execinfo.h>
#include <signal.h>
#include <unistd.h>
KEEP void handler(int number) {
#ifdef __SANITIZE_ADDRESS__
    *nowhere = 1;
#endif
    void *a[16]; backtrace_symbols_fd(a, backtrace(a, 16), 1); _exit(0);
}
KEEP void before(void) { count++; }
KEEP void trap(void) { __builtin_trap(); }
KEEP void to_before(void) { count++; before(); }
KEEP void to_trap(void) { count++; trap(); }
KEEP void choose(int n) { if (n > 1) to_before(); else to_trap(); }
int main(int n, char **words) { signal(SIGILL, handler); choose(n); return count; }
"""


@pytest.mark.parametrize(
    "flags", [[], ["-rdynamic"], ["-fsanitize=address"], ["-fsanitize=address", "-g0"]], ids=str
)
def test_a_signal_at_the_first_byte_of_a_function(flags, tmp_path):
    layout = ["-fno-toplevel-reorder", "-fno-reorder-functions", "-falign-functions=1"]
    program = built(tmp_path, HANDLING, *layout, *flags)
    assert " trap to_trap* choose* main" in chain(printed(program), program)


def test_which_sanitizer_reports_are_crashes(tmp_path):
    GCC.compile("crashes", "reported.c", "-fsanitize=address,undefined", "-o", tmp_path / "prog")
    report = printed(
        "ASAN_OPTIONS=detect_leaks=0",
        "UBSAN_OPTIONS=print_stacktrace=1",
        tmp_path / "prog",
        "undefined",
    )
    assert [thread.crashed for thread in threads(report)] == [False]
    assert [thread.crashed for thread in threads(printed(tmp_path / "prog", "overflow"))] == [
        True,
        False,
    ]


SELF_INLINED = """
KEEP int again(int n);
inline int walk(int n) {
    if (n == 0) { for (long i = 0; i < 100000000; i++) count++; return *nowhere; }
    return (n % 3 ? walk(n - 1) : again(n - 1)) ^ count;
}
int walk(int n);
int (*volatile pointer)(int) = walk;
KEEP int again(int n) { return ENTER(n) + 1; }
int main(int n, char **words) { return again(n + 7) + 1; }
"""


@with_debuggers
@pytest.mark.needs("perf")
@pytest.mark.parametrize("way", ["walk", "pointer"])
def test_a_function_that_is_inlined_into_itself(way, tmp_path):
    """The tools print like rows for it, as they do for real recursion."""
    program = built(tmp_path, SELF_INLINED, "-O3", f"-DENTER={way}")
    core, _ = crash(tmp_path / "run", program)
    assert "walk+ walk" in notation(threads(core)[0].frames)

    def physical(thread):
        return notation([frame for frame in thread.frames if frame.kind == "physical"])

    expected = physical(threads(core)[0]).partition(" main")[0]
    for debugger in ("eu-stack", "lldb"):
        (thread,) = threads(printed(*DEBUGGERS[debugger](program, core)), program)
        assert physical(thread).partition(" main")[0] == expected
    sampling = ["-e", "cpu-clock:u", "-F", "200", "--call-graph", "dwarf"]
    printed("perf", "record", "-q", "-N", *sampling, "-o", tmp_path / "data", program)
    samples = threads(printed("perf", "script", "-i", tmp_path / "data"), program)
    assert {
        physical(t).partition(" main")[0] for t in samples if t.frames[0].function == "walk"
    } == {expected}


@with_debuggers
@pytest.mark.needs(LLVM / "clang")
def test_a_tail_call_that_lldb_shows_only_by_what_was_inlined_there(tmp_path):
    (tmp_path / "a.c").write_text(
        KEEP.replace("noipa", "noinline")
        + """
    KEEP int store(int n) { return *nowhere = n; }
    static int helper(int n) { count++; return store(n + 1); }
    KEEP int book(int n) { count++; return helper(n); }
    KEEP int pay(int n) { return book(n) + 1; }
    int main(int n, char **words) { return pay(n) + 1; }"""
    )
    Toolchain("clang").compile(tmp_path, "a.c", "-o", "a")
    report = debugged("lldb", tmp_path / "a")
    assert b"[artificial]" in report
    assert chain(report, tmp_path / "a").startswith("store book* pay main")
    assert Session([tmp_path / "a"]).rewrite_report(report) == report


@pytest.mark.needs("cores")
def test_a_loader_without_symbols(tmp_path):
    """Its unnamed functions are what they are, and only one of them binds calls."""
    library = """__attribute__((destructor)) void down(void) { *nowhere = 1; }
    static void *choose(void) { return (void *)(long)*nowhere; }
    int lazy(void) __attribute__((ifunc("choose")));
    """
    built(tmp_path, library, "-shared", "-fPIC", name="libend.so")
    # Without its id, its debug file is not found.
    loader = shutil.copy("/lib64/ld-linux-x86-64.so.2", tmp_path)
    run("objcopy", "-R", ".note.gnu.build-id", "-R", ".gnu_debuglink", loader)
    source = """int lazy(void);
    KEEP int relay(void) { count++; return lazy(); }
    int main(int n, char **words) { return n > 1 ? relay() + 1 : 0; }"""
    linking = ["-L.", "-lend", f"-Wl,-z,lazy,-rpath,{tmp_path},--dynamic-linker={loader}"]
    program = built(tmp_path, source, *linking)
    assert re.match(
        r"choose (None )+relay\* main ", chain(crash(tmp_path / "bind", program, "x")[0])
    )
    assert re.match(r"down (None )+\w+exit", chain(crash(tmp_path / "end", program)[0]))


@pytest.mark.parametrize(("caller", "is_doubted"), [("after_call", False), ("count", True)])
def test_a_call_in_unmarked_assembly_casts_no_doubt_on_the_binary(tmp_path, caller, is_doubted):
    source = (
        'asm(".section .bare,\\"ax\\"; call sink; after_call: ret; .text");\n'
        "KEEP void sink(void) { count++; }\n"
        "int main(void) { sink(); }\n"
    )
    program = built(tmp_path, source, "-no-pie")
    at = {row.split()[-1]: row.split()[0] for row in run("nm", program).splitlines()}
    stack = f"0x{at['sink']}\n0x{at[caller]}\n".encode()
    notices = Session().backtrace_report(stack, executable=Module(str(program))).notices
    assert any("follows a call" in each for each in notices) == is_doubted


RACE = """
#include <pthread.h>
KEEP void bump(void) { count++; }
static void inner(void) { bump(); }
static void outer(void) { inner(); }
void *racer(void *unused) { outer(); return 0; }
int main(void) {
    pthread_t one, other;
    pthread_create(&one, 0, racer, 0), pthread_create(&other, 0, racer, 0);
    return pthread_join(one, 0) + pthread_join(other, 0);
}
"""


@pytest.mark.needs(*CLANG.tools, LLVM / "llvm-symbolizer")
def test_tsan_gives_a_build_id_once_for_each_address(tmp_path):
    (tmp_path / "race.c").write_text(KEEP.replace("noipa", "noinline") + RACE)
    CLANG.compile(tmp_path, "race.c", "-fsanitize=thread", "-o", tmp_path / "race")
    report = printed(tmp_path / "race")
    frames = threads(report, tmp_path / "race")[0].frames
    assert [each.function for each in frames] == ["bump", "inner", "outer", "racer"]
    assert grouped(report, tmp_path / "race", tmp_path) == [(1, "data race in bump")]


@pytest.mark.needs(*CLANG.tools, LLVM / "llvm-symbolizer")
def test_tsan_on_the_order_of_locks(tmp_path):
    source = """#include <pthread.h>
    pthread_mutex_t locks[2];
    KEEP void *both(void *first) {
        pthread_mutex_lock(locks + !!first), pthread_mutex_lock(locks + !first);
        pthread_mutex_unlock(locks), pthread_mutex_unlock(locks + 1);
        return 0;
    }
    int main(void) {
        pthread_t other;
        pthread_create(&other, 0, both, 0), pthread_join(other, 0);
        return both(&other) != 0;
    }"""
    (tmp_path / "locks.c").write_text(KEEP.replace("noipa", "noinline") + source)
    CLANG.compile(tmp_path, "locks.c", "-fsanitize=thread", "-o", tmp_path / "locks")
    found = Session([tmp_path]).backtrace_report(printed(tmp_path / "locks"))
    assert (found.crash.kind, found.crash.function) == ("lock-order-inversion", "both")
    assert [each.id for each in found.threads[:2]] == ["T1", "T0"]


@pytest.mark.needs(LIBC)
def test_a_library_that_has_only_a_name_and_an_id_is_found_with_its_code():
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", LIBC))[1]
    row = f"    #0 <null> <null> (libc.so.6+0x27249) (BuildId: {build_id})\n"
    notices = Session().backtrace_report(row.encode()).notices
    assert not any("only its debug file" in each or "not found" in each for each in notices)


@pytest.mark.needs("g++")
def test_glibc_names_the_function_after_a_call_that_does_not_return(tmp_path):
    (tmp_path / "prog.cc").write_text(
        """#include <execinfo.h>
        #include <unistd.h>
        [[noreturn]] void trace();
        void fail(int) { trace(); }
        void innocent(int) {}
        void trace() { void *all[9]; backtrace_symbols_fd(all, backtrace(all, 9), 1); _exit(0); }
        int main() { fail(1); }"""
    )
    options = ["-Os", "-fno-toplevel-reorder", "-fno-inline", "-rdynamic"]
    run("g++", *options, tmp_path / "prog.cc", "-o", tmp_path / "prog")
    report = printed(tmp_path / "prog")
    assert b"innocenti+0x0)" in report
    assert chain(report, tmp_path / "prog").startswith("trace fail main")


def test_two_traces_of_glibc_that_touch(tmp_path):
    source = """#include <execinfo.h>
    KEEP void trace(void) { void *all[9]; backtrace_symbols_fd(all, backtrace(all, 9), 1); }
    int main(void) { trace(), trace(); return 0; }"""
    program = built(tmp_path, source)
    frames = threads(printed(program), program)[0].frames
    assert not [each for each in frames if each.kind == "gap" and each.missing == "certain"]
    assert [each.function for each in frames if each.kind != "gap"].count("trace") == 2


@pytest.mark.needs("rustc")
def test_a_rust_thread_with_a_quote_in_its_name(tmp_path):
    (tmp_path / "named.rs").write_text(
        """fn main() { let builder = std::thread::Builder::new().name("job '1'".into());
        let _ = builder.spawn(|| panic!()).unwrap().join(); }"""
    )
    run("rustc", "-o", tmp_path / "named", tmp_path / "named.rs")
    (thread,) = threads(printed("RUST_BACKTRACE=full", tmp_path / "named"))
    assert (thread.name, thread.crashed) == ("job '1'", True)


def test_a_rust_program_that_runs_out_of_memory_after_another_has_panicked(tmp_path):
    rows = "stack backtrace:\n   0:     0x55d0c3a01190 - prog::{}\n"
    report = "thread 'one' (7) panicked at a.rs:1:1:\nno\n" + rows.format("check")
    report += "memory allocation of 70368744177664 bytes failed\n" + rows.format("grow")
    assert [title for _, title in grouped(report.encode(), tmp_path, tmp_path)] == [
        "stack in prog::check",
        "out of memory in prog::grow",
    ]
