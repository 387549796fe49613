"""Which modules are parts of iOS, macOS or Android. An app's developers seldom have their files."""

import re
from functools import lru_cache

_APPLE_FOLDERS = (
    r"(?:.*/RuntimeRoot)?"  # That of a simulator.
    r"(?:/System/(?:Library|iOSSupport|Volumes/Preboot|Cryptexes)/|/usr/lib/(?:dyld|.*\.dylib$))"
)
# For reports that give no paths. These are the ones that usually stand in a stack.
APPLE_NAMES = (
    r"dyld(?:_sim)?|lib(?:system_\w+|swift\w+|dispatch|dyld|objc\.A|c\+\+(?:abi|\.1)|xpc|sqlite3"
    r"|network|System\.B)\.dylib|UIKit(?:Core)?|AppKit|SwiftUI(?:Core)?|AttributeGraph|Foundation"
    r"|Core(?:Foundation|Graphics|Data|Text|Image|Media|Video|AutoLayout|Location|Motion|Audio)"
    r"|(?:Graphics|FrontBoard|Board)Services|QuartzCore|CFNetwork|ImageIO|Combine|Metal"
    r"|UIFoundation|HIToolbox|WebKit|WebCore|JavaScriptCore|AVFCore|AudioToolbox(?:Core)?"
    r"|UpdateCycle"
)
_ANDROID = (
    r"/(?:system|system_ext|apex|vendor|product|odm)/.*"
    r"|lib(?:c|art|android(?:_runtime)?|binder|utils|hwui|gui|openjdk(?:jvm)?)\.so|app_process\d*"
)
# Memory without a file, and what Android's runtime makes of Java code.
_NO_LIBRARIES = r"<unknown>|<anonymous:|\[anon:|/?memfd:.*jit|.*\.(?:oat|[ov]?dex|jar)$"


@lru_cache(maxsize=4096)
def is_from_apple(path: str) -> bool:
    return re.match(_APPLE_FOLDERS if "/" in path else f"(?:{APPLE_NAMES})$", path) is not None


def is_system_library(path: str) -> bool:
    return is_from_apple(path) or re.fullmatch(_ANDROID, path) is not None


def is_no_library(path: str) -> bool:
    """Whether a report names it as a module, although no file could be given for it."""
    return re.match(_NO_LIBRARIES, path) is not None
