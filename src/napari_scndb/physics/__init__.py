"""Arrays alone: Fourier transforms, masks, coils, simulation and subbands."""
