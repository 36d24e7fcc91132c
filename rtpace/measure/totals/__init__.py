"""Figures that are counted as the steps come, in bounded room, and whose bits do not depend on the batches."""
