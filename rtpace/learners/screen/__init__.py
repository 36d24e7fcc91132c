"""Finding bad readings among samples."""
