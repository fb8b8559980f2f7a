"""Bare arrays: BART, MATLAB, NumPy and plain HDF5."""
