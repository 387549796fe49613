"""Where the lines of a report end."""

import re
from typing import Final

# Each terminal that a line passes through, as with `adb shell` or `ssh -t`, adds a return to it.
LINE_END: Final = re.compile(r"\r{0,4}\n|\r")
LINE: Final = re.compile(rf"[^\r\n]*+(?:{LINE_END.pattern})|[^\r\n]++")
"""With its end. Unlike `str.splitlines`, it takes no form feed or the like for one."""
