"""Personalised federated self-supervised training. Only ``flower`` knows of any transport."""
