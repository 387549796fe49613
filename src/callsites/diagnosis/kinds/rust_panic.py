"""A Rust panic that ended the process."""

from typing import Final

from callsites.diagnosis.scene import Scene, Verdict

_PANICS: Final = frozenset(
    [
        *("rust_panic", "rust_begin_unwind", "__rustc::rust_panic", "__rustc::rust_begin_unwind"),
        *("core::panicking::panic_fmt", "core::panicking::panic_nounwind_fmt"),
        *("std::panicking::rust_panic_with_hook", "std::panicking::panic_with_hook"),
    ]
)
_REASONS: Final = {
    "core::panicking::panic_bounds_check": "index out of bounds",
    "core::option::unwrap_failed": "unwrap of None",
    "core::option::expect_failed": "expect of None",
    "core::result::unwrap_failed": "unwrap or expect of the wrong Result",
    "core::panicking::assert_failed": "failed assertion",
    "core::panicking::panic_const::panic_const_div_by_zero": "division by zero",
    "core::panicking::panic_in_cleanup": "a destructor panicked while another panic unwound",
    "core::panicking::panic_cannot_unwind": "it reached a function that cannot unwind",
}


def examine(scene: Scene) -> Verdict | None:
    if not scene.ran(_PANICS):
        return None
    reasons = [_REASONS[name] for name in scene.machinery if name in _REASONS]
    return Verdict("rust-panic", f"Rust panic: {reasons[0]}" if reasons else "Rust panic")
