"""What a page shows of a run, and how it is drawn."""
