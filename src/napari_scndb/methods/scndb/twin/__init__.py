"""The packaged kind of SC-NDB: one θ1 for magnitude images and one for raw data."""
