"""The one path from a volume to a result."""
