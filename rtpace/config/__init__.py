"""The configuration, and resolving it into one typed set-up."""
