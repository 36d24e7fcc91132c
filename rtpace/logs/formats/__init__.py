"""A reader for each format of log, and the writers of exports."""
