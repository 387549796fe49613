from callsites.verify.rule import Rule

RULE = Rule(
    None,
    name="transition-inside-instruction",
    group="readytorun",
    severity="error",
    clause="",
    summary="A slot's liveness changes in the middle of an instruction.",
    reason="""
        A thread stops only between instructions, so the change is meant for some other code.
    """,
    example="rdi becomes live at +5\n+4: mov rdi, rbx",
)
