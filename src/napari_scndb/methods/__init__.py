"""The ways to restore a scan."""
