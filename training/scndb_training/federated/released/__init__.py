"""Frozen: what only the runs that release 0.2.0 began need."""
