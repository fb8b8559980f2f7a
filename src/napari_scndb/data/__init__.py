"""Volumes, scans, options, results and the record that is stored with them."""
