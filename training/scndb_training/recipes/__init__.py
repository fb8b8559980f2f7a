"""Training settings and the packaged recipes."""
