"""Running many tasks: in this process, on several cores or on a cluster."""
