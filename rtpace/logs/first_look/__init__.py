"""From a log alone, with no configuration, to a file that describes its loop."""
