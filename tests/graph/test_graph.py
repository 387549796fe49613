"""The call graph and the listing, against the sources of the fixtures."""

import io
import json
import re
import subprocess
from xml.etree import ElementTree

import networkx
import pytest
from support import DEMO, FIXTURES, LIBC, command, debug_file_of
from truth.building import Toolchain, run

from callsites import Session

SHOP = DEMO / "shop"
BUILT = FIXTURES / "elf-x86_64-gcc-dwarf5"
SITUATIONS = BUILT / "situations"
JUMPS = {
    ("checkout", "pay"),
    ("pay", "pay_by_cash"),
    ("pay", "pay_by_card"),
    ("pay_by_cash", "book"),
    ("pay_by_card", "book"),
    ("book", "store"),
}


def edges(*arguments):
    (graph,) = command("graph", "--format=json", *arguments).objects
    return set(networkx.node_link_graph(graph, edges="edges").edges())


def test_the_graph_of_a_small_program():
    graph = Session().call_graph(SHOP)
    described = [edge for edge in graph.edges(data=True) if edge[2]["described_by"] == "both"]
    assert {(a, b) for a, b, call in described if call["kind"] == "tail_call"} == JUMPS
    assert graph["main"]["checkout"][0].items() >= {"kind": "call", "line": 25}.items()
    assert graph.nodes["__libc_start_main"]["kind"] == "external"
    assert graph.in_degree("(indirect)") > 0


def test_modules_are_linked():
    alone = Session().call_graph(SITUATIONS)
    linked = Session().call_graph(SITUATIONS, BUILT / "libchain.so")
    moved = [n for n in alone if linked.nodes.get(n, {}).get("module") == "libchain.so"]
    assert {alone.nodes[node]["kind"] for node in moved} == {"external"}
    assert all(networkx.has_path(linked, "main", node) for node in moved)
    assert any(networkx.has_path(linked, node, "sink") for node in moved)


def test_questions():
    assert edges("--function=checkout", SHOP) == {("main", "checkout"), ("checkout", "pay")}
    assert edges("--callees=checkout", "--depth=9", SHOP) == JUMPS
    assert edges("--callers=store", "--depth=2", SHOP) == {e for e in JUMPS if "book" in e}
    assert edges("--from=checkout", "--to=store", SHOP) == JUMPS
    assert edges("--from=store", "--to=main", SHOP) == edges("--cycles", SHOP) == set()
    cycles = edges("--cycles", SITUATIONS)
    assert cycles == {(b, a) for a, b in cycles} != set()
    assert ("main", "checkout") not in edges("--tail-only", SHOP) >= JUMPS


def test_questions_follow_indirect_calls(tmp_path):
    Toolchain("gcc").compile("hazards", "evidence.c", "sink.c", "-o", program := tmp_path / "a")

    def arrows(*question):
        picture = command("graph", *question, program).out
        return set(re.findall(r'"(\S+)" -> "(\S+)"', picture))

    assert arrows("--callers=in_table") >= {("by_table", "in_table")}
    assert arrows("--from=by_table", "--to=sink") == {
        ("by_table", "in_table"),
        ("in_table", "sink"),
    }
    # Only the C library calls these, and `install` merely stores the pointer.
    called = {callee for _, callee in arrows("--callees=protect", "--callees=by_variable")}
    assert "in_variable" in called
    assert not called & {"_init", "_fini", "frame_dummy", "main", "install"}


def test_reports():
    (vanishing,) = command("graph", "--report=vanishing", "--format=json", SHOP).objects
    assert {row["function"] for row in vanishing["vanishing"]} >= {caller for caller, _ in JUMPS}
    text = command("graph", "--report=gaps", SHOP).out
    assert "pay: several paths to book\n    below 1 call site: main (shop.c:25)" in text


def test_a_name_that_matches_nothing():
    outcome = command("graph", "--function=chekout", SHOP)
    assert (outcome.status, "did you mean checkout?" in outcome.err) == (2, True)


def test_static_namesakes(tmp_path):
    for name in "ab":
        text = "static __attribute__((noipa)) int own(void) { return 1; }"
        text += f"int {name}(void) {{ return own(); }}"
        (tmp_path / f"{name}.c").write_text(text)
    Toolchain("gcc").compile(tmp_path, "-shared", "a.c", "b.c", "-o", "both.so")
    outcome = command("graph", "--callers=own", tmp_path / "both.so")
    assert (outcome.status, "own matches 2 functions" in outcome.err) == (2, True)
    ((caller, node),) = edges("--callers=b.c:own", tmp_path / "both.so")
    assert (caller, f"{node} in b.c" in outcome.err) == ("b", True)
    assert edges("--callers", node, tmp_path / "both.so") == {("b", node)}


@pytest.mark.needs("g++", "dot")
def test_names_stay_text(tmp_path):
    (tmp_path / "a.cpp").write_text(
        """template <class T> struct Box { __attribute__((noipa)) int operator<<(T) { return 1; } };
        __attribute__((noipa)) int operator""_x(unsigned long long) { return 2; }
        int odd(void) asm("\\"a&amp;<b>];c\\"");
        __attribute__((noipa)) int odd(void) { return 3; }
        int main() { return Box<Box<char> *>() << 0 ? 1_x + 1 : odd(); }"""
    )
    Toolchain("gcc").compile(tmp_path, "a.cpp", "-o", "a", cxx=True)
    names = {"Box<Box<char>*>::operator<<", 'operator"" _x', "a&amp;<b>];c"}

    def output(form):
        return command("graph", "--callees=main", f"--format={form}", tmp_path / "a").out

    assert set(networkx.read_graphml(io.StringIO(output("graphml")))) >= names
    assert set(ElementTree.fromstring(output("svg")).itertext()) >= names | {"Legend", "call"}
    laid_out = subprocess.run(
        ["dot", "-Tjson"], input=output("dot"), capture_output=True, text=True
    )
    assert {node["name"] for node in json.loads(laid_out.stdout)["objects"]} >= names - {
        "a&amp;<b>];c"
    }
    assert "Box#60;Box#60;char#62;#42;#62;::operator#60;#60;" in output("mermaid")


def test_dump_shows_parameters_and_instructions():
    options = ["--format=json", "--parameters", "--instructions", "--function=alternate*"]
    sites = command("dump", *options, SITUATIONS).objects[0]["call_sites"]
    assert {(s["caller"], s["callee"], s["instruction"].split()[0]) for s in sites} == {
        ("alternate1", "alternate2", "jmp"),
        ("alternate2", "alternate3", "call"),
        ("alternate3", "sink", "jmp"),
    }
    assert any(text.startswith("rdi = rdi@entry") for s in sites for text in s["parameters"])


@pytest.mark.needs(debug_file_of(LIBC))
def test_dump_on_one_core_and_two():
    options = ["dump", "--format=json", "--function=[a-m]*", LIBC]
    alone, shared = (command(*options, f"-j{jobs}") for jobs in (1, 2))
    assert len({call["caller"] for call in alone.objects[0]["call_sites"]}) > 400
    assert shared == alone


@pytest.mark.needs(debug_file_of(LIBC))
def test_a_graph_on_two_cores_has_the_targets_that_dump_lists():
    edges = command("graph", "--format=json", "-j2", LIBC).objects[0]["edges"]
    calls = command("dump", "--format=json", LIBC).objects[0]["call_sites"]

    def with_targets(sites):
        return {(s["address"], s["evidence"], len(s["targets"])) for s in sites if "targets" in s}

    assert with_targets(calls)
    assert with_targets(edges) == with_targets(calls)


def test_calls_bind_by_version_and_through_an_ifunc(tmp_path):
    (tmp_path / "lib.c").write_text(
        """int earlier(void) { return 1; } __asm__(".symver earlier, api@ONE");
        int later(void) { return 2; } __asm__(".symver later, api@@TWO");
        static int chosen(void) { return 4; }
        static void *resolve(void) { return chosen; }
        int fastest(void) __attribute__((ifunc("resolve")));"""
    )
    (tmp_path / "versions").write_text("ONE { api; fastest; earlier; later; }; TWO { api; } ONE;")
    (tmp_path / "main.c").write_text(
        """int api(void), old_api(void), fastest(void); __asm__(".symver old_api, api@ONE");
        int by_old(void) { return old_api() + 1; }
        int by_new(void) { return api() + 1; }
        int main(void) { return fastest() + by_old() + 2 * by_new(); }"""
    )
    gcc, flags = Toolchain("gcc"), ["-shared", "-fPIC", "-Wl,--version-script=versions"]
    gcc.compile(tmp_path, "lib.c", *flags, "-o", "lib.so")
    gcc.compile(tmp_path, "main.c", "./lib.so", "-fno-inline", "-o", "main")
    assert subprocess.run(["./main"], cwd=tmp_path).returncode == 4 + 2 + 2 * 3
    graph = Session().call_graph(tmp_path / "main", tmp_path / "lib.so")
    at = {row.split()[-1]: row.split()[0] for row in run("nm", tmp_path / "lib.so").splitlines()}
    for caller, callee in ("by_old", "earlier"), ("by_new", "later"):
        assert [graph.nodes[each]["address"] for each in graph[caller]] == [int(at[callee], 16)]
    assert "resolve" not in graph["main"]
    assert graph["main"]["fastest"][0]["targets"] == ("chosen",)
