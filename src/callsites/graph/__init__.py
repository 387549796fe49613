"""The third job: who calls whom, as a list of call sites or as a graph."""
