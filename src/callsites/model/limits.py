"""Every limit on size, depth and work. docs/limits.md lists them; a test keeps the two in step."""

from typing import Final

REPORT_BYTES: Final = 256 << 20
STACK_FRAMES: Final = 1_000_000
SECTION_BYTES: Final = 16 << 30
INFLATION_RATIO: Final = 1_000
ABBREVIATION_CODE: Final = 200_000
REFERENCE_DEPTH: Final = 32
MANGLED_NAME_LENGTH: Final = 16_384
STUB_DEPTH: Final = 8
RESOLVER_BYTES: Final = 4_096
SEARCH_STEPS: Final = 200_000
GAP_CANDIDATES: Final = 32
FOLDER_ENTRIES: Final = 500_000
LINKED_MODULES: Final = 4_096
DUMP_BYTES: Final = 1 << 40
EXPRESSION_STEPS: Final = 10_000
TRACED_INSTRUCTIONS: Final = 20_000
SLOTS_PER_FRAME: Final = 1_024
