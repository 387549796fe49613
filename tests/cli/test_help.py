"""Help, shell completion, and what an uncompiled copy says of itself."""

import subprocess

import pytest
from support import DEMO, command

from callsites.cli import main


def completions(tmp_path, *words):
    """What bash offers for the last word."""
    script = command("completion", "bash").out
    ask = (
        'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
        "$(complete -p callsites | sed -E 's/.*-F ([^ ]+).*/\\1/'); "
        'echo "${COMPREPLY[@]}"'
    )
    (tmp_path / "ask.sh").write_text(f"{script}\n{ask}")
    line = ["bash", tmp_path / "ask.sh", "callsites", *words]
    return subprocess.run(line, cwd=DEMO, capture_output=True, text=True).stdout.split()


@pytest.mark.needs("bash")
@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["ve"], ["verify"]),
        (["backtrace", "--lik"], ["--likely"]),
        (["backtrace", "--format", "f"], ["folded"]),
        (["--lik"], ["--likely"]),
        (["--format", "f"], ["folded"]),
        (["backtrace", "crash.j"], ["crash.json"]),
        (["verify", "--baseline", "crash.j"], ["crash.json"]),
    ],
)
def test_bash_completes(tmp_path, words, offered):
    assert completions(tmp_path, *words) == offered


def test_help_has_the_common_options_first(capsys):
    with pytest.raises(SystemExit):
        main.main(["backtrace", "--help"])
    text = capsys.readouterr().out
    assert text.startswith("usage: callsites backtrace [options] [INPUT ...]\n")
    places = [text.index(f"\n  {option}") for option in ("-d", "--likely", "--sysroot", "--exe")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("is_compiled", "seconds", "notices"), [(False, 60, 1), (False, 1, 0), (True, 60, 0)]
)
def test_only_a_long_uncompiled_job_gets_a_notice(monkeypatch, is_compiled, seconds, notices):
    monkeypatch.setattr(main, "_is_compiled", lambda: is_compiled)
    monkeypatch.setattr(main, "_processor_seconds", iter([0, seconds]).__next__)
    assert command("rules").err.count("not compiled") == notices


@pytest.mark.parametrize(
    ("words", "cause"), [(["core"], "core: "), (["--pid", 2**22 + 1], "4194305")]
)
def test_a_backtrace_needs_no_command_word(words, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = command(*words)
    assert outcome.status == 2
    assert cause in outcome.err


def test_bash_falls_back_on_files():
    assert "\ncomplete -o default " in command("completion", "bash").out
