from callsites.verify.rule import Rule

RULE = Rule(
    None,
    name="wrong-code-length",
    group="readytorun",
    severity="error",
    clause="",
    summary="A .NET method's GC info and the function table disagree on its length.",
    reason="""
        The length decides how wide the stored offsets are, and which funclets are the method's.
    """,
    example="GC info: 82 bytes\nfunction table: 0x1000..0x1060",
)
