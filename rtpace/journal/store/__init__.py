"""journal.sqlite."""
