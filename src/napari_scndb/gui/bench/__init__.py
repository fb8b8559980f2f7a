"""The Bench tab: lesions, sweeps, runs side by side, and the acquisition."""
