"""What only checkpoints of earlier releases need. Frozen: their images must never change."""
