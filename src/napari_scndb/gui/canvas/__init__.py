"""The panes on napari's canvas, and the mouse and keys that act on them."""
