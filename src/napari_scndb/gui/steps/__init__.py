"""The Steps tab, and the playback of a slice's steps."""
