"""A reader's window onto a blinded study."""
