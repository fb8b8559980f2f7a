"""SC-NDB: the bridge, its networks and their checkpoints."""
