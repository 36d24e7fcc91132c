"""Hardware: the adapter's seam, our own protocol, supervision, `check` and the simulator."""
