"""This computer: processes, signals, timers, files and the log."""
