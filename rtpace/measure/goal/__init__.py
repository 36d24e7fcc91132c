"""Measuring a run that has a goal. docs/measuring.md defines the figures."""
