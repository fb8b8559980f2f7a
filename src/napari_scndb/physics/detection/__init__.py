"""What sampling an image shows."""
