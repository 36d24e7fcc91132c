"""A policy on its own: its file, the C export and `serve`."""
