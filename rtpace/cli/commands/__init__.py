"""The subcommands, by job. Each imports its driver when it is called, so that start-up stays quick."""
