"""The total cost of exploration (Definition 3.1) against a reference, in bounded memory. See docs/measuring.md."""
