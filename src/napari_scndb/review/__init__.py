"""Findings, reports and blinded reading studies. Nothing here imports Qt."""
