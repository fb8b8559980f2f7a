"""The self-consistent nested diffusion bridge."""
