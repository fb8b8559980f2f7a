"""napari and Qt. Nothing outside this package imports either."""
