"""The volumes to train on, and batches made from them."""
