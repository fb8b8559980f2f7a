"""Flower as the transport. Only its own processes import it, with telemetry switched off."""
