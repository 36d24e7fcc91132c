"""How inputs are scaled, distances between states, and policies that read the units nearby."""
