"""Findings and reports. Nothing here imports Qt."""
