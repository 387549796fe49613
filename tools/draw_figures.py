"""Draws docs/figures.svg from the tables in docs/figures.md."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
JOBS = (
    "JVM core, empty cache",
    "JVM core, warm",
    "python3.11 core, warm",
    "Lua core, warm",
    "10,000 CPython events, json",
    "`verify` python3.11",
)
OURS, THEIRS, LABEL, BAR, ROW = "#0072b2", "#999999", 185, 150, 24


def rows():
    lines = (DOCS / "figures.md").read_text().splitlines()
    cells = (
        [cell.strip() for cell in line.strip("|").split("|")] for line in lines if line[:2] == "| "
    )
    return {row[0]: row[1:] for row in cells}


def panel(left, title, bars, unit):
    yield f'<text x="{left}" y="22" font-weight="bold">{title}</text>'
    for number, (name, value, colour) in enumerate(bars):
        top, width = 36 + ROW * number, BAR * value / max(bar[1] for bar in bars)
        yield f'<text x="{left}" y="{top + 13}">{name.replace("`", "")}</text>'
        size = f'width="{width:.0f}" height="17"'
        yield f'<rect x="{left + LABEL}" y="{top}" {size} fill="{colour}"/>'
        yield f'<text x="{left + LABEL + width + 5:.0f}" y="{top + 13}">{value:g}{unit}</text>'


def main():
    table = rows()
    tools = [
        name
        for name, row in table.items()
        if re.match("callsites|GDB|LLDB", name) and "%" in row[0]
    ]
    found = [
        (name, float(table[name][3].rstrip("%")), OURS if "callsites" in name else THEIRS)
        for name in tools
    ]
    speeds = [(job, float(table[job][3]), OURS) for job in JOBS]
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="810" height="190"',
        ' font-family="sans-serif" font-size="12">',
        '<rect width="810" height="190" fill="white"/>',
        *panel(12, "Erased frames recovered", found, "%"),
        *panel(420, "Times as fast as the fastest peer", speeds, "x"),
        "</svg>\n",
    ]
    (DOCS / "figures.svg").write_text("\n".join(parts))


if __name__ == "__main__":
    main()
