"""Drivers that speak the device protocol."""
