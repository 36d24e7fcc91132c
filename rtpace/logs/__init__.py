"""Replay, priors and export."""
