"""Finished results as text or JSON. Nothing is decided here."""
