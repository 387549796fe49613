from callsites.verify.rule import Rule

RULE = Rule(
    None,
    name="safepoint-without-call",
    group="readytorun",
    severity="error",
    clause="",
    summary="A safepoint does not follow a call.",
    reason="""
        The collector looks a frame up by its return address, and would find no live references.
    """,
    example="safepoint: +31\n+28: mov rdi, rbx",
)
