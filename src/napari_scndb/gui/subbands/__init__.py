"""The Subbands tab."""
