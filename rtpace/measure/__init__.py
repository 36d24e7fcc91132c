"""Delay steps, reference values and TCE, as pure functions of records."""
