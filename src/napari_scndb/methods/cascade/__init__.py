"""The default model: unrolled cascades of U-Nets with CDEM. Its files have the kind ``twin``."""
