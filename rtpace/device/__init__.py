"""Hardware: `check`, the simulator, and the user's code for a device."""
