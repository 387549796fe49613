"""Ground truth from real executions. Nothing here uses `callsites`, except to judge its output."""
