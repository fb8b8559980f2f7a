"""Training for napari-scndb checkpoints."""
