"""Opening a scan, choosing the settings and saving the result."""
