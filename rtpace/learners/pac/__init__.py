"""Both papers' learners, and their automatic metric."""
