"""One module for each subcommand, with a function of the same name.

Each imports its driver only when it runs, so that `--help` and mistakes answer at once.
"""
