"""The subcommands. Each imports its driver when it runs, so that `--help` and mistakes answer at once."""
