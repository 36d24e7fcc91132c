"""The example that `rtpace init` copies."""
