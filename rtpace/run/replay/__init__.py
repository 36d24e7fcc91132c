"""Replay: logs into a learner, onto a broker, or into a new run as its prior."""
