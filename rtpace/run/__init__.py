"""Drivers that load a plant and wire the parts together."""
