"""A failed assertion, with its expression if a binary's constants hold that."""

import re
from typing import Final

from callsites.diagnosis.scene import Scene, Verdict

# Each function that reports one, and which of its arguments is the expression.
_EXPRESSIONS: Final = {
    "__assert_fail": 0,
    "__assert_fail_base": 1,
    "__assert_rtn": 3,
    "__assert2": 3,
    "std::__glibcxx_assert_fail": 3,
    "g_assertion_message_expr": 4,
    "_serverAssert": 0,
    "ExceptionalCondition": 0,
}
_REPORTERS: Final = frozenset([*_EXPRESSIONS, "__assert_perror_fail", "node::Assert"])
_GLOG: Final = frozenset(["google::LogMessage::Fail", "google::LogMessageFatal::~LogMessageFatal"])


def examine(scene: Scene) -> Verdict | None:
    if scene.ran(_GLOG):
        return Verdict("assertion", "failed CHECK or LOG(FATAL)")
    if not scene.ran(_REPORTERS):
        return None
    remains, expression = scene.remains, None
    if remains is not None:
        for name in scene.machinery:
            if expression is None and name in _EXPRESSIONS:
                expression = remains.constant_argument([name], _EXPRESSIONS[name])
        if expression is None and (quoted := re.search(r"`(.*)'", remains.abort_message or "")):
            expression = remains.if_constant(quoted[1])
    return Verdict("assertion", "failed assertion" + (f": {expression}" if expression else ""))
