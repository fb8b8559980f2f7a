"""Blinded reading studies. Nothing here imports Qt."""
