"""Plants faults in the call sites of real binaries, and counts how many `callsites verify` finds.

usage: plant_faults.py [--values] BINARY...     (linked ELF, with uncompressed DWARF in the file)

pyelftools finds the bytes to change. A fault counts as caught if a finding that the sound binary
does not have names its entry or, for a dropped entry, its instruction. One that passes for a known
fault of the toolchain is not caught.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

SITE_TAGS = ("DW_TAG_call_site", "DW_TAG_GNU_call_site")
RETURN_PC = ("DW_AT_call_return_pc", "DW_AT_low_pc")
ORIGIN = ("DW_AT_call_origin", "DW_AT_abstract_origin")
TAIL = ("DW_AT_call_tail_call", "DW_AT_GNU_tail_call")
VALUE = ("DW_AT_call_value", "DW_AT_GNU_call_site_value")
# The preserved registers, and those that pass arguments.
REGISTERS = {
    "EM_X86_64": ((3, 6, 12, 13, 14, 15), (5, 4, 1, 2, 8, 9)),
    "EM_AARCH64": (range(19, 29), range(8)),
}
ALL_CALLS = ("DW_AT_call_all_calls", "DW_AT_GNU_all_call_sites")
ALL_TAIL_CALLS = (*ALL_CALLS, "DW_AT_call_all_tail_calls", "DW_AT_GNU_all_tail_call_sites")
# Spellings in an abbreviation, and harmless ones of the same length.
HIDDEN_TAIL_FLAGS = {b"\x82\x01\x19": b"\x87\x01\x19", b"\x95\x42\x19": b"\xe1\x7f\x19"}
HIDDEN_TAGS = {0x48: b"\x0b", 0x89: b"\x8f\x82\x01"}


def attribute(die, names):
    return next((die.attributes[name] for name in names if name in die.attributes), None)


def function_of(die):
    while die.tag != "DW_TAG_subprogram":
        die = die.get_parent()
    return die


def name_of(die):
    link = next((n for n in (*ORIGIN, "DW_AT_specification") if n in die.attributes), None)
    name = attribute(die, ["DW_AT_name"])
    return name.value if name else link and name_of(die.get_DIE_from_attribute(link))


class Subject:
    """Each way of planting changes a copy of the image, and gives the sites that it spoiled."""

    def __init__(self, file):
        self.elf = ELFFile(file)
        units = self.elf.get_dwarf_info().iter_CUs()
        sites = [die for unit in units for die in unit.iter_DIEs() if die.tag in SITE_TAGS]
        self.sites = [s for s in sites if attribute(s, [*RETURN_PC, "DW_AT_call_pc"]).value > 0xFF]
        self.chance = random.Random(0)

    def offset_of(self, section):
        return self.elf.get_section_by_name(section)["sh_offset"]

    def some(self, sites):
        """One in each function, so that no fault gives another away."""
        shuffled = self.chance.sample(sites, len(sites))
        return list({function_of(site).offset: site for site in shuffled}.values())

    def shifted_addresses(self, image):
        sites = self.some(self.sites)
        for site in sites:
            stated = attribute(site, [*RETURN_PC, "DW_AT_call_pc"])
            at = self.offset_of(".debug_info") + stated.offset
            if stated.form != "DW_FORM_addr":
                base = site.cu.get_top_DIE().attributes["DW_AT_addr_base"].value
                at = self.offset_of(".debug_addr") + base + 8 * stated.raw_value
            shifted = stated.value + self.chance.choice([-8, -4, -2, -1, 1, 2, 4, 8])
            image[at : at + 8] = shifted.to_bytes(8, "little")
        return sites

    def swapped_origins(self, image):
        by_unit = {}
        for site in self.sites:
            if (origin := attribute(site, ORIGIN)) and origin.form == "DW_FORM_ref4":
                by_unit.setdefault(site.cu.cu_offset, []).append(site)
        planted = []
        for sites in by_unit.values():
            for site in self.some(sites):
                other = self.chance.choice(sites)
                if name_of(other) != name_of(site):
                    at = self.offset_of(".debug_info") + attribute(site, ORIGIN).offset
                    image[at : at + 4] = attribute(other, ORIGIN).value.to_bytes(4, "little")
                    planted.append(site)
        return planted

    def cleared_tail_flags(self, image):
        sites = [site for site in self.sites if attribute(site, TAIL)]
        for start, end in {self.abbreviation_of(site) for site in sites}:
            for flag, harmless in HIDDEN_TAIL_FLAGS.items():
                image[start:end] = image[start:end].replace(flag, harmless)
        return sites

    def tail_flags_on_calls(self, image):
        """The flag takes no bytes, so the direct jump under it is made a call instead."""
        planted = []
        for site in self.some([site for site in self.sites if attribute(site, TAIL)]):
            is_arm = self.elf["e_machine"] == "EM_AARCH64"
            start = attribute(site, ["DW_AT_call_pc"])
            address = start.value if start else attribute(site, RETURN_PC).value - 5 + is_arm
            at = next(self.elf.address_offsets(address))
            if is_arm and image[at + 3] >> 2 == 0b000101:
                image[at + 3] |= 0x80
                planted.append(site)
            elif not is_arm and image[at] == 0xE9:
                image[at] = 0xE8
                planted.append(site)
        return planted

    def dropped_entries(self, image):
        """Their tag is changed. Without a completeness flag, that would be no fault."""
        for start, _ in {self.abbreviation_of(site) for site in self.sites}:
            tag = HIDDEN_TAGS.get(image[start], b"")
            image[start : start + len(tag)] = tag
        return [
            site
            for site in self.sites
            if attribute(function_of(site), ALL_TAIL_CALLS if attribute(site, TAIL) else ALL_CALLS)
        ]

    def wrong_constants(self, image):
        def change(code):
            if code[0] in range(0x30, 0x50):
                return [self.other_than(code[0], range(0x30, 0x50))]
            if code[0] in range(0x08, 0x12):
                return [code[0], code[1] ^ 1 << self.chance.randrange(6)]
            return None

        return self.changed_values(image, change)

    def wrong_addresses(self, image):
        def change(code):
            if code[0] == 0x03:
                moved = int.from_bytes(code[1:9], "little") + self.chance.choice([1, 8, 16, 4096])
                return [code[0], *moved.to_bytes(8, "little")]
            is_of_local = code[0] == 0x91 and all(byte & 0x80 for byte in code[1:-1])
            return [code[0], code[1] ^ 8] if is_of_local else None

        return self.changed_values(image, change)

    def wrong_registers(self, image):
        """A preserved register takes another's place, so that only the instructions tell."""
        preserved, arguments = REGISTERS[self.elf["e_machine"]]

        def change(code):
            if code[0] - 0x70 in preserved:
                return [0x70 + self.other_than(code[0] - 0x70, preserved)]
            if code[0] in (0xA3, 0xF3) and code[1] == 1 and code[2] - 0x50 in arguments:
                return [*code[:2], 0x50 + self.other_than(code[2] - 0x50, arguments)]
            return None

        return self.changed_values(image, change)

    def other_than(self, number, numbers):
        return self.chance.choice([each for each in numbers if each != number])

    def changed_values(self, image, change):
        """`change` gives new first bytes for an expression, or None if it is not of its kind."""
        edits = {}
        for site in self.sites:
            for parameter in site.iter_children():
                value = attribute(parameter, VALUE)
                is_placed = "DW_AT_location" in parameter.attributes
                if value and is_placed and len(value.value) < 0x80 and (new := change(value.value)):
                    at = self.offset_of(".debug_info") + value.offset + 1
                    edits.setdefault(site, []).append((at, bytes(new)))
        sites = self.some(list(edits))
        for site in sites:
            at, new = self.chance.choice(edits[site])
            image[at : at + len(new)] = new
        return sites

    def abbreviation_of(self, site):
        """From its tag to its end, in the file."""
        unit = site.cu
        if not hasattr(unit, "spans"):
            stream, unit.spans = unit.dwarfinfo.debug_abbrev_sec.stream, {}
            base = self.offset_of(".debug_abbrev")
            stream.seek(unit["debug_abbrev_offset"])
            while code := unit.structs.Dwarf_uleb128("").parse_stream(stream):
                start = stream.tell()
                unit.structs.Dwarf_abbrev_declaration.parse_stream(stream)
                unit.spans[code] = (base + start, base + stream.tell())
        return unit.spans[site.abbrev_code]


KINDS = [
    Subject.shifted_addresses,
    Subject.swapped_origins,
    Subject.cleared_tail_flags,
    Subject.tail_flags_on_calls,
    Subject.dropped_entries,
]
VALUE_KINDS = [Subject.wrong_constants, Subject.wrong_addresses, Subject.wrong_registers]


def findings(path):
    command = [sys.executable, "-m", "callsites", "verify", "--format", "json", path]
    rows = json.loads(subprocess.run(command, capture_output=True).stdout)["findings"]
    rows = [row for row in rows if "known" not in row]
    return {(row["rule"], int(row["die_offset"], 16), int(row["address"], 16)) for row in rows}


def missed(sites, new_findings):
    entries = {offset for _, offset, _ in new_findings}
    lacking = {address for rule, _, address in new_findings if rule.startswith("missing-")}

    def is_caught(site):
        start, end = attribute(site, ["DW_AT_call_pc"]), attribute(site, RETURN_PC)
        instruction = [start.value] if start else range(end.value - 8, end.value)
        return site.offset in entries or not lacking.isdisjoint(instruction)

    return [site for site in sites if not is_caught(site)]


def trial(path, kinds):
    """For each kind of fault: its name, how many were planted, and the entries of those missed."""
    sound = findings(path)
    with open(path, "rb") as file, tempfile.TemporaryDirectory() as scratch:
        subject, spoiled = Subject(file), Path(scratch, "spoiled")
        for plant in kinds:
            image = bytearray(Path(path).read_bytes())
            sites = plant(subject, image)
            spoiled.write_bytes(image)
            escaped = missed(sites, findings(spoiled) - sound)
            yield plant.__name__.replace("_", " "), len(sites), [site.offset for site in escaped]


def main():
    planted = escaped = 0
    paths = [word for word in sys.argv[1:] if word != "--values"]
    kinds = VALUE_KINDS if "--values" in sys.argv else KINDS + VALUE_KINDS
    for path in paths:
        for kind, count, offsets in trial(path, kinds):
            planted, escaped = planted + count, escaped + len(offsets)
            examples = " ".join(hex(offset) for offset in offsets[:4])
            print(f"{path}: {kind}: {count - len(offsets)} of {count}  {examples}".rstrip())
    print(f"caught {planted - escaped} of {planted}: {1 - escaped / planted:.2%}")


if __name__ == "__main__":
    main()
