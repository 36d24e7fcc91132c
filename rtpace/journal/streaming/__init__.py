"""Measuring a journal of any length: it is read in slices, and later work goes on from where earlier work ended."""
