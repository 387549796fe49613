from callsites.verify.rule import Rule

RULE = Rule(
    None,
    name="damaged-gcinfo",
    group="readytorun",
    severity="error",
    clause="",
    summary="A .NET method's GC info cannot be decoded.",
    reason="""
        The collector reads it whenever the method is on a stack.
    """,
    example="the data ends inside the slot table",
)
