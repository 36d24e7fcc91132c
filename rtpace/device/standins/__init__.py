"""Stand-ins for off-the-shelf devices. They follow the makers' manuals and source, and know nothing of our adapter."""
