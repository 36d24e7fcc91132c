"""Where a controller's steps come from: simulated plants, or devices."""
