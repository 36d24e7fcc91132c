"""The subcommands. Each parses its options, calls one driver and prints."""
