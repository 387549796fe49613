"""The main job: from a report's physical frames to the whole logical stack."""
