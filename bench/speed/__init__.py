"""The speed benchmarks. docs/results.md has the method and the figures."""
