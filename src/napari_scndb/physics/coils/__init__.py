"""Receive coils: the GRAPPA kernel, sensitivity maps and compression."""
