"""The text formats. Each file holds one `Dialect`, and its name is that of the format."""
