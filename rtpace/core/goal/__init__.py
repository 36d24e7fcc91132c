"""Holding readings at set points: what is asked for, the set points over time, and the recent past."""
