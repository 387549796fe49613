"""`std::terminate` was called: for an exception that nothing caught, or for a pure virtual call."""

from typing import Final

from callsites.diagnosis.scene import Scene, Verdict
from callsites.model.crash import UNCAUGHT_EXCEPTION

_TERMINATORS: Final = frozenset(
    [
        "std::terminate",
        "std::__terminate",
        "__cxxabiv1::__terminate",
        "__clang_call_terminate",
        "__cxa_call_terminate",
        "__gnu_cxx::__verbose_terminate_handler",
    ]
)
_THROWERS: Final = frozenset(
    [
        *("__cxa_throw", "std::rethrow_exception", "__clang_call_terminate"),
        *("__cxa_call_terminate", "__gxx_personality_v0"),
    ]
)
_PURE_VIRTUAL: Final = frozenset(["__cxa_pure_virtual"])


def examine(scene: Scene) -> Verdict | None:
    if scene.ran(_PURE_VIRTUAL):
        return Verdict("pure-virtual-call", "call of a pure virtual function")
    if not scene.ran(_TERMINATORS):
        return None
    is_thrown, is_rethrown = scene.ran(_THROWERS), "__cxa_rethrow" in scene.machinery
    # A program may also terminate inside a handler, whose exception is still the current one.
    if scene.remains is not None and (is_thrown or is_rethrown):
        from callsites.diagnosis.exceptions import current_exception

        thrown = current_exception(scene.remains, len(scene.machinery))
        if thrown is not None:
            summary = f"uncaught C++ exception of type {thrown.type}"
            return Verdict(UNCAUGHT_EXCEPTION, summary, thrown.message)
    if is_thrown:
        return Verdict(UNCAUGHT_EXCEPTION, "uncaught C++ exception")
    if is_rethrown:
        return Verdict("abort", "a `throw;` had no exception to rethrow, or nothing caught it")
    return Verdict("abort", "std::terminate was called")
