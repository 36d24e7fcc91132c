"""Our own device protocol."""
