"""Commands, the terminal display, and the text that they print."""
