from callsites.verify.rule import Rule

RULE = Rule(
    None,
    name="damaged-dwarf",
    group="structure",
    severity="error",
    clause="7.5",
    summary="A unit or a section cannot be read.",
    reason="""
    Nothing in it can be checked, and a debugger will skip it or stop. The other units are still
    checked.
    """,
    example="""\
0x0000002d: an entry with abbreviation code 99, which the unit's table lacks""",
)
