"""How a scan is undersampled: masks, the Fourier transform, simulations and guides."""
