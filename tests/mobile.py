"""Real frameworks from Xcode and libraries from the NDK, which tools/fetch_mobile.sh downloads."""

from functools import cache

import pytest
from score_frameworks import Framework
from support import ROOT

MOBILE = ROOT / ".venv/mobile"
APPLE = MOBILE / "apple"
ANDROID = MOBILE / "android"
needs_mobile = pytest.mark.needs(MOBILE)


def framework(name, platform="ios-arm64"):
    """The paths of a framework's binary and of its dSYM bundle."""
    folder = APPLE / f"{name}.xcframework" / platform
    return folder / f"{name}.framework" / name, folder / "dSYMs" / f"{name}.framework.dSYM"


@cache
def disassembled(name, platform="ios-arm64", arch="arm64"):
    """A framework as llvm-objdump shows it."""
    return Framework(*framework(name, platform), arch)
