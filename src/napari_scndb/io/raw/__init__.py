"""Raw k-space, a file for each format."""
