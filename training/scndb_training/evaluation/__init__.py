"""Scores, timings and checks for harm."""
