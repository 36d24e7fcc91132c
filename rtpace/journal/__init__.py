"""A run's folder: writing, scoring, verifying, salvaging and resuming it."""
