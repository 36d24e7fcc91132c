"""Both sides of the device protocol, with no clock and no socket. docs/protocol.md is its definition."""
