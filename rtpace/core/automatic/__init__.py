"""The automatic metric: a rule chosen from the samples alone, and revised as they arrive."""
