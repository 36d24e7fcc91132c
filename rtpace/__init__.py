"""A real-time controller that learns while it controls."""
