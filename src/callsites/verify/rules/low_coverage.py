from callsites.verify.rule import Rule

RULE = Rule(
    None,
    name="low-coverage",
    group="completeness",
    severity="error",
    clause="3.4",
    summary="Too few of the calls in the code have an entry.",
    reason="""
    It applies only with `--min-coverage`. It catches a build that lost its call sites
    altogether, which breaks no other rule.
    """,
    example="""\
callsites verify --min-coverage 90 program-built-with-O0""",
    needs_code=True,
)
