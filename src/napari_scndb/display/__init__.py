"""What is shown and how: orientation, error maps, mosaics and figures. No Qt."""
