"""Names as a programmer writes them. The symbols come from g++ and rustc."""

import pytest

from callsites.index.names import function_name


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("main", "main"),
        ("_Zombie", "_Zombie"),
        ("_ZN5Store3putEi", "Store::put"),
        ("_ZNK6shapes3Box4sizeEv", "shapes::Box::size"),
        ("_ZN6shapes6scaledIiEET_S1_", "shapes::scaled<int>"),
        ("_ZN3BoxclEi", "Box::operator()"),
        ("_ZN3BoxltERKS_", "Box::operator<"),
        ("_ZN3BoxrsEi", "Box::operator>>"),
        ("_ZN3BoxcviEv", "Box::operator int"),
        ("_Znwm", "operator new"),
        ("_ZN3BoxD2Ev", "Box::~Box"),
        ("_ZN12_GLOBAL__N_14stepEi", "(anonymous namespace)::step"),
        ("_ZN5Store3putEi.isra.0", "Store::put"),
        ("_ZThn8_N3Box4sizeEv", "non-virtual thunk to Box::size"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        (
            "_ZN4core3ptr28drop_in_place$LT$app..Db$GT$17h0123456789abcdefE",
            "core::ptr::drop_in_place<app::Db>",
        ),
        (
            "_ZSt4log2IiEN9__gnu_cxx11__enable_ifIXsrSt12__is_integerIT_E7__valueEdE6__typeES3_",
            "std::log2<int>",
        ),
        (
            "_ZN3Raw4loadILm64EaEEN8EnableIfIXsr12HasDecoratorIXT_ELm64EE5valueET0_E4typeEPv",
            "Raw::load<64ul, signed char>",
        ),
        ("_RNvNtCs1234_3app5store3put", "app::store::put"),
    ],
)
def test_function_names(symbol, name):
    assert function_name(symbol) == name
