"""One rule to a file, each with its explanation as `RULE`. A file put here is a rule."""
