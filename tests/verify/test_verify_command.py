"""`verify`, `rules`, `stats` and `diff`, as CI meets them."""

import json
import os
import re
import shutil
from itertools import pairwise
from pathlib import Path

import jsonschema
import pytest
from elf_writer import Die, write_elf
from support import DEMO, FIXTURES, ROOT, build_case, command, with_tools
from test_rules import CODE, INDIRECT, OTHER, RAX, SYMBOLS, call, indirect, jump, unit
from truth.building import LLVM, PROGRAMS, Toolchain, build_situations, run

from callsites import Session
from callsites.verify.catalogue import rules_named
from callsites.verify.known import shapes
from callsites.verify.known.catalogue import known_faults

# The standard's schema is not ours to commit. .ci/run fetches it.
SARIF_SCHEMA = os.environ.get("SARIF_SCHEMA", str(ROOT / ".venv" / "sarif-schema.json"))
MACH_O = FIXTURES / "macho-arm64-clang-dwarf5"
GCC = Toolchain("gcc")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_elf(Path("right"), CODE, SYMBOLS, unit(call(), *INDIRECT, jump()))
    write_elf(Path("omits"), CODE, SYMBOLS, unit(call(), *INDIRECT))
    write_elf(Path("lies"), CODE, SYMBOLS, unit(call(call_origin=OTHER), *INDIRECT, jump()))


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("right --fail-on warning", 0),
        ("omits", 0),
        ("omits --fail-on warning", 1),
        ("omits --min-coverage 80", 0),
        ("omits --min-coverage 81% --select structure", 1),
        ("lies right", 1),
        ("lies --ignore wrong-origin", 0),
        ("lies --select structure,addresses", 0),
        ("right --select default,portability --fail-on warning", 1),
        ("lies absent", 2),
        ("right --select wrong-orign", 2),
        ("right --arch arm64", 2),
        (".", 1),
    ],
)
def test_exit_status(arguments, status):
    assert command("verify", *arguments.split()).status == status


def test_one_json_line_for_each_input():
    lies, absent, right = command("verify", "--format", "json", "lies", "absent", "right").objects
    assert (lies["arch"], lies["checked"]["functions"], lies["checked"]["call_sites"]) == (
        "x86_64",
        3,
        5,
    )
    (finding,) = lies["findings"]
    assert (finding["rule"], finding["severity"], finding["address"]) == (
        "wrong-origin",
        "error",
        "0x1000",
    )
    assert ("no such file" in absent["error"], right["findings"]) == (True, [])


def test_like_findings_are_grouped():
    write_elf(Path("many"), CODE, SYMBOLS, unit(*(call() for _ in range(3000))))
    assert len(command("verify", "many").out.splitlines()) < 30
    assert "2,999 errors" in command("verify", "many").out
    assert len(command("verify", "--all", "many").out.splitlines()) > 3000


def test_a_dsym_without_its_executable_says_what_it_skipped():
    shutil.copytree(MACH_O / "situations.dSYM", "alone.dSYM")
    (alone,) = command("verify", "--format", "json", "alone.dSYM").objects
    (whole,) = command("verify", "--format", "json", "-d", MACH_O, "alone.dSYM").objects
    assert alone["checked"]["call_sites"] == whole["checked"]["call_sites"] > 30
    assert ("the binary was not found" in alone["skipped"][0], whole["skipped"]) == (True, [])
    assert "wrong-origin" in set(whole["checked"]["rules"]) - set(alone["checked"]["rules"])
    assert command("verify", "--min-coverage", "1", "alone.dSYM").status == 2


def test_a_binary_and_its_dsym_in_a_folder_are_checked_once():
    assert len(command("verify", "--format", "json", MACH_O).objects) == 2


def test_no_dwarf_is_never_a_pass():
    shutil.copy(MACH_O / "situations", "bare")
    Path("empty").mkdir()
    for path, cause in [("bare", "it has no DWARF"), ("empty", "it holds no binary")]:
        outcome = command("verify", path)
        assert (outcome.status, cause in outcome.err) == (2, True)


@pytest.mark.needs("dwz", *GCC.tools)
def test_a_missing_dwz_file_is_never_a_pass(tmp_path):
    build_situations(GCC, tmp_path)
    shutil.copy("situations", "twin")
    run("dwz", "-m", "common.debug", "situations", "twin")
    assert command("verify", "situations").status == 0
    Path("common.debug").unlink()
    assert command("verify", "situations").status == 2


def test_settings_come_from_a_file_and_options_override_them():
    Path("callsites.toml").write_text('[verify]\nfail-on = "warning"\nignore = ["wrong-origin"]\n')
    assert [command("verify", name).status for name in ("omits", "lies")] == [1, 0]
    assert command("verify", "omits", "--fail-on", "error").status == 0
    Path("pyproject.toml").write_text("[tool.callsites.verify]\nmin-coverage = 90\n")
    assert "low-coverage" in command("verify", "omits", "--config", "pyproject.toml").out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("failon = 'error'", "did you mean fail-on"),
        ("select = 3", "list of names"),
        ("a b", "TOML"),
    ],
)
def test_bad_settings(text, message):
    Path("callsites.toml").write_text(text)
    outcome = command("verify", "right")
    assert (outcome.status, message in outcome.err) == (2, True)


def test_only_new_findings_fail():
    options = ["--fail-on", "warning", "--baseline", "known.json"]
    assert command("verify", "omits", *options).status == 2
    assert command("verify", "omits", *options, "--update-baseline").status == 0
    assert "besides 1 in the baseline" in command("verify", "omits", *options).out
    assert command("verify", "lies", *options).status == 1
    kept = Path("known.json").read_text()
    assert command("verify", "lies", "absent", *options, "--update-baseline").status == 2
    assert Path("known.json").read_text() == kept


def test_an_update_keeps_what_other_rules_had_found():
    options = ["--fail-on", "warning", "--baseline", "known.json"]
    command("verify", "omits", *options, "--update-baseline")
    command("verify", "omits", *options, "--update-baseline", "--select", "values")
    assert command("verify", "omits", *options).status == 0


@pytest.mark.needs(*Toolchain("clang").tools, "g++")
def test_a_new_lambda_does_not_rename_the_accepted_ones(tmp_path):
    (tmp_path / "a.cc").write_text(
        """thread_local int (*hook)(int); int (*volatile slot)(int);
        int main() {
            EARLIER
            slot = [](int n) { return hook(n) + 1; };
        }"""
    )
    options = ["--fail-on", "warning", "--fail-on-known", "--baseline", "known.json"]
    for name, earlier in ("old", ""), ("new", "slot = [](int n) { return n; };"):
        Toolchain("clang").compile(
            tmp_path, "a.cc", f"-DEARLIER={earlier}", "-o", tmp_path / name, cxx=True
        )
    command("verify", tmp_path / "old", *options, "--update-baseline")
    assert "$_" in Path("known.json").read_text()
    assert command("verify", tmp_path / "new", *options).status == 0


def test_a_baseline_of_version_1_opens():
    row = {
        "rule": "wrong-origin",
        "function": "caller",
        "defined_in": "",
        "callee": "other",
        "count": 1,
    }
    Path("known.json").write_text(json.dumps({"version": 1, "findings": [row]}))
    assert command("verify", "lies", "--baseline", "known.json").status == 0
    Path("known.json").write_text(json.dumps({"version": 2, "findings": [row]}))
    assert "upgrade callsites" in command("verify", "lies", "--baseline", "known.json").err


@pytest.mark.parametrize("toolchain", [with_tools(Toolchain("clang"))])
def test_a_baseline_survives_relinking(toolchain, tmp_path):
    toolchain.compile("idioms", "idioms.cpp", "-o", tmp_path / "old", cxx=True)
    moved = [
        "-ffunction-sections",
        "-no-pie",
        "-Wl,--shuffle-sections=*=1",
        "-xc",
        "../hazards/sink.c",
    ]
    toolchain.compile("idioms", *moved, "-xc++", "idioms.cpp", "-o", tmp_path / "new", cxx=True)
    options = ["--fail-on-known", "--fail-on", "warning", "--baseline", "known.json"]
    command("verify", "old", *options, "--update-baseline")
    assert [command("verify", "new", *o).status for o in (options[:3], options)] == [1, 0]


def write_hostile():
    function = Die("subprogram", name="x%0A\n::error::[a](b) {0}\x1b", low_pc=0x1015, high_pc=1)
    write_elf(
        Path("evil"),
        CODE,
        SYMBOLS,
        unit(call(call_origin=function), *INDIRECT, jump(), beside=[function]),
    )


def test_names_stay_text_in_annotations():
    write_hostile()
    finding, summary = command("verify", "--format", "github", "evil").out.splitlines()
    assert finding.startswith("::error title=wrong-origin::caller: the origin is x%250A\\n::error")
    assert summary.startswith("::notice ")


@pytest.mark.needs(SARIF_SCHEMA, *Toolchain("clang").tools)
def test_sarif_follows_its_schema(tmp_path):
    write_hostile()
    Toolchain("clang").compile("idioms", "idioms.cpp", "-o", tmp_path / "idioms", cxx=True)
    (log,) = command("verify", "--format", "sarif", "evil", "idioms", "absent").objects
    jsonschema.validate(log, json.loads(Path(SARIF_SCHEMA).read_bytes()))
    (only,) = log["runs"]
    assert "\\[a\\](b) {{0}}" in only["results"][0]["message"]["text"]
    places = [result["locations"][0]["physicalLocation"] for result in only["results"]]
    assert any(
        p["artifactLocation"]["uri"] == "idioms/idioms.cpp" and "region" in p for p in places
    )
    assert not only["invocations"][0]["executionSuccessful"]


def test_the_page_of_rules_is_current():
    assert command("rules", "--format", "markdown").out == (ROOT / "docs" / "rules.md").read_text()


@pytest.mark.needs(LLVM / "llvm-dwarfdump", LLVM / "llvm-objdump")
def test_stats_agree_with_llvm():
    (stats,) = command("stats", "--format", "json", DEMO / "shop").objects
    dump = run(LLVM / "llvm-dwarfdump", "--debug-info", DEMO / "shop")
    entries = [
        (int(at, 16), tag) for at, tag in re.findall(r"^(0x\w+): +(DW_TAG_\w+|NULL)", dump, re.M)
    ]
    size, in_site = 0, False
    for (start, tag), (end, _) in pairwise(entries):
        size += (end - start) * ("call_site" in tag or (tag == "NULL" and in_site))
        in_site = tag == "DW_TAG_call_site_parameter"
    total = stats["total"]
    assert (total["call_sites"], total["entry_bytes"]) == (dump.count("DW_TAG_call_site\n"), size)
    assert total["tail_call_sites"] == total["tail_calls_in_code"] == dump.count("call_tail_call")


@pytest.mark.parametrize("toolchain", [with_tools(GCC)])
def test_diff_names_the_functions_that_lost_tail_calls(toolchain, tmp_path):
    toolchain.compile("demo", "shop.c", "-fno-optimize-sibling-calls", "-o", tmp_path / "plain")
    out = command("diff", DEMO / "shop", "plain").out
    assert "- pay (shop.c) no longer tail-calls pay_by_card, pay_by_cash" in out
    (back,) = command("diff", "--format", "json", "plain", DEMO / "shop").objects
    assert {c["function"]: c["gained"] for c in back["changes"]}["book"] == ["store"]
    assert len(back["changes"]) == 5


def write_known(path, *more):
    """clang 14 names rax as the target of `call rax`."""
    sites = [call(), *INDIRECT[:2], indirect(0x100F, call_target=RAX), *more]
    write_elf(Path(path), CODE, SYMBOLS, unit(*sites, producer="Debian clang version 14.0.6"))


def test_a_known_fault_is_one_line_and_fails_only_on_request():
    write_known("old", jump())
    outcome = command("verify", "old")
    assert (outcome.status, outcome.out.count("\n")) == (0, 3)
    assert outcome.out.startswith("known[llvm-clobbered-target] 1 time: ")
    (finding,) = command("verify", "--format=json", "old").objects[0]["findings"]
    assert (finding["known"], finding["severity"]) == ("llvm-clobbered-target", "error")
    (result,) = command("verify", "--format=sarif", "old").objects[0]["runs"][0]["results"]
    assert (result["properties"]["known"], result["level"]) == ("llvm-clobbered-target", "note")
    assert "::error" not in command("verify", "--format=github", "old").out
    assert "error[clobbered-target]" in command("verify", "--fail-on-known", "old").out
    Path("callsites.toml").write_text("fail-on-known = true")
    assert command("verify", "old").status == 1


@pytest.mark.parametrize(
    ("producer", "target"),
    [("clang version 22.1.0", RAX), ("GNU C17 12.2.0", RAX), ("clang version 14.0.6", b"\x51")],
)
def test_another_producer_or_shape_is_not_known(producer, target):
    sites = [call(), *INDIRECT[:2], indirect(0x100F, call_target=target), jump()]
    write_elf(Path("new"), CODE, SYMBOLS, unit(*sites, producer=producer))
    assert command("verify", "--select=clobbered-target", "new").status == 1


def test_the_catalogue_names_real_rules_and_shapes():
    for fault in known_faults().values():
        assert all(map(rules_named, fault.rules))
        assert callable(getattr(shapes, fault.shape))
        assert fault.advice in command("rules", fault.id).out


@pytest.mark.needs("clang-14")
def test_a_baseline_that_the_first_release_wrote():
    """That release wrote the file for this build, with `--fail-on warning --update-baseline`."""
    program = build_case("verify-memory-call-as-register", Path("case"))
    options = ["--fail-on-known", "--fail-on=warning", "--format=json", program]
    before = command("verify", *options).objects[0]
    after = command("verify", "--baseline", program.parent / "first-baseline.json", *options)
    assert (after.status, after.objects[0]["in_baseline"]) == (0, len(before["findings"]))
    assert before["findings"]


def test_details_are_ready_for_a_bug_report():
    out = command("verify", "--details", "lies").out
    assert "producer: clang version 22" in out
    assert re.search(r'DW_AT_call_origin \[DW_FORM_ref4\] \(0x\w+ "other"\)', out)
    assert "0x1000: call 0x1014 <alias>" in out
    (audit,) = Session().verify("lies", details=True)
    assert any("call 0x1014 <alias>" in "".join(each.code or ()) for each in audit.findings)


@pytest.mark.needs("clang++-14")
def test_ci_points_at_the_line_that_inlined_a_system_header():
    Path("a.cpp").write_text(
        "#include <functional>\nint f(std::function<int()> &g) {\n return g() + 1; }"
    )
    run("clang++-14", "-O2", "-g", "-c", "a.cpp")
    options = ["--fail-on-known", "--select=wrong-target", "a.o"]
    assert command("verify", "--format=github", *options).out.startswith(
        "::error file=a.cpp,line=3,"
    )
    (only,) = command("verify", "--format=sarif", *options).objects[0]["runs"]
    place = only["results"][0]["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("a.cpp", 3)
    assert "DW_AT_call_target" in only["tool"]["driver"]["rules"][0]["help"]["text"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-O0", "without optimisation"),
        ("-O2 -g1", "-g1"),
        ("-O2 -gdwarf-4 -gstrict-dwarf", "DWARF 4"),
    ],
)
def test_no_call_sites_is_explained(options, cause):
    Path("a.c").write_text("int g(void); int f(void) { return g() + 1; }")
    run("gcc", "-g", *options.split(), "-c", "a.c")
    outcome = command("verify", "a.o")
    assert re.search(f"no call-site entries: GNU C.*{cause}", outcome.out)
    assert (outcome.status, "no call sites" in outcome.out) == (0, True)


def test_diff_compares_findings():
    write_known("old", jump())
    (both,) = command("diff", "--format=json", "old", "lies").objects
    assert [[f["rule"] for f in both[key]] for key in ("new_findings", "fixed_findings")] == [
        ["wrong-origin"],
        ["clobbered-target"],
    ]
    assert "error[wrong-origin]" in command("diff", "old", "lies").out
    statuses = {
        "old lies": 0,
        "old lies --fail-on error": 1,
        "lies lies --fail-on warning": 0,
        "right omits --fail-on error": 0,
        "right omits --fail-on warning": 1,
        "right old --fail-on error": 0,
        "right old --fail-on-known": 1,
    }
    assert {words: command("diff", *words.split()).status for words in statuses} == statuses


@pytest.mark.needs("objcopy", "dwz")
def test_an_unpacked_package():
    binaries, debug = Path("root/usr/bin"), Path("root/usr/lib/debug")
    for folder in (binaries, debug / ".dwz"):
        folder.mkdir(parents=True)
    for name in ("right", "popped_slot"):
        sources = [PROGRAMS / "values" / f"{each}.c" for each in (name, "callee")]
        run("gcc", "-O2", "-g", "-Wl,--build-id", *sources, "-o", binaries / name)
    shared = ["-m", debug / ".dwz/shared", "-M", "/usr/lib/debug/.dwz/shared"]
    run("dwz", *shared, *binaries.iterdir())
    for number, path in enumerate(sorted(binaries.iterdir())):
        run("objcopy", "--only-keep-debug", path, debug / f"{number}.debug")
        run("objcopy", "--strip-all", path)
    run("gcc", "-O2", *sources, "-o", binaries / "bare")
    outcome = command("verify", "root")
    assert (outcome.status, outcome.err, "was not found" in outcome.out) == (0, "", False)
    summary = outcome.out.partition("Summary: ")[2]
    assert "in 2 binaries\n  skipped 1 file with no DWARF: root/usr/bin/bare" in summary
    assert re.search(r"popped-value +GNU C\S+ \S+ +2 +1 +known: gcc-popped-slot", summary)
    assert [Path(audit.input).name for audit in Session().verify("root")] == [
        "popped_slot",
        "right",
    ]
    shutil.rmtree(debug)
    assert command("verify", "root").status == 2


@pytest.mark.needs("ar")
def test_a_debian_package_is_told_from_a_static_archive(tmp_path):
    (tmp_path / "debian-binary").write_text("2.0\n")
    run("ar", "rc", "a.deb", "debian-binary", cwd=tmp_path)
    outcome = command("verify", tmp_path / "a.deb")
    assert (outcome.status, "dpkg -x" in outcome.err) == (2, True)
