"""The speed benchmarks. docs/speed.md has the method and the figures."""
