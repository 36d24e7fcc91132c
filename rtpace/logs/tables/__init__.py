"""From a log's cells to transitions."""
