"""3-D scans: as slices, and as planes across the readout."""
