"""The journal of rtpace 0.1.0, which was one SQLite database."""
