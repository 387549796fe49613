import pytest
from mobile import framework, needs_mobile
from truth.building import LLVM, run

from callsites.index.names import function_name, role_of


@needs_mobile
@pytest.mark.needs(LLVM / "llvm-nm", "python:multi_demangle")
def test_names_are_those_of_swift_s_own_demangler():
    from multi_demangle import DemangleOptions, demangle_symbol

    listing = run(LLVM / "llvm-nm", "--defined-only", framework("ExpoModulesCore")[0])
    symbols = [line[20:] for line in listing.splitlines() if line[17:22].lower() == "t _$s"]
    assert len(symbols) > 5000
    for symbol in symbols:
        name = demangle_symbol(symbol, DemangleOptions.name_only())
        assert function_name(symbol) == name != symbol
        if name.startswith(("@objc ", "protocol witness for", "partial apply", "dispatch thunk")):
            assert role_of(symbol) == "thunk", symbol
        elif role_of(symbol) == "thunk":
            assert any(word in name for word in ("thunk", "outlined", "@nonobjc", "partial")), name


DOUBLING = "$sSaySiG" + "".join(f"SDyA{letter}A{letter}G" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXY")


@pytest.mark.parametrize(
    "symbol", ["$s", "$s3fooXXX", DOUBLING + "WOb", "$sSi" + "Sg" * 8000 + "N"]
)
def test_a_damaged_or_enormous_name_stays_as_it_is(symbol):
    assert function_name(symbol) == symbol
