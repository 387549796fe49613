"""Names and paths in a narrow terminal."""

import pytest

from callsites.render.shortening import short_paths, shortened

INSERT = "shop::Cart<std::pair<int, std::vector<long>>>::insert<char const*>"


@pytest.mark.parametrize(
    ("name", "width", "expected"),
    [
        (INSERT, 80, INSERT),
        (INSERT, 60, "shop::Cart<std::pair<...>>::insert<char const*>"),
        (INSERT, 30, "shop::Cart<...>::insert<...>"),
        (INSERT, 24, "...::insert<...>"),
        ("Box<std::vector<int>>::operator<<", 24, "Box<...>::operator<<"),
        ("<alloc::vec::Vec<T> as core::ops::Index<I>>::index", 30, "<Vec<T> as Index<I>>::index"),
        ("a_very_long_name_of_a_plain_function", 24, "a_very_lon...in_function"),
    ],
)
def test_names(name, width, expected):
    assert shortened(name, width) == expected


def test_paths_keep_what_tells_them_apart():
    expected = {
        "/src/net/tcp/util.c": "net/tcp/util.c",
        "/src/old/tcp/util.c": "old/tcp/util.c",
        "/src/disk/util.c": "disk/util.c",
        "/src/main.c": "main.c",
        "/src/net/../main.c": "main.c",
        "/src/parse/mod.rs": "parse/mod.rs",
    }
    assert short_paths(frozenset(expected)) == expected
