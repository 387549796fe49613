"""Which modules are parts of iOS or macOS. They lie in dyld's shared cache, and not in files."""

import re

from callsites.model.report import Module

_FOLDERS = (
    r"(?:.*/RuntimeRoot)?"  # That of a simulator.
    r"(?:/System/(?:Library|iOSSupport|Volumes/Preboot|Cryptexes)/|/usr/lib/(?:dyld|.*\.dylib$))"
)
# For reports that give no paths. These are the ones that usually stand in a stack.
SYSTEM_NAMES = (
    r"dyld(?:_sim)?|lib(?:system_\w+|swift\w+|dispatch|dyld|objc\.A|c\+\+(?:abi|\.1)|xpc|sqlite3"
    r"|network|System\.B)\.dylib|UIKit(?:Core)?|AppKit|SwiftUI(?:Core)?|AttributeGraph|Foundation"
    r"|Core(?:Foundation|Graphics|Data|Text|Image|Media|Video|AutoLayout|Location|Motion|Audio)"
    r"|(?:Graphics|FrontBoard|Board)Services|QuartzCore|CFNetwork|ImageIO|Combine|Metal"
    r"|UIFoundation|HIToolbox|WebKit|WebCore|JavaScriptCore|AVFCore|AudioToolbox(?:Core)?"
    r"|UpdateCycle"
)


def is_system_library(module: Module) -> bool:
    if "/" in module.path:
        return re.match(_FOLDERS, module.path) is not None
    return re.fullmatch(SYSTEM_NAMES, module.path) is not None
