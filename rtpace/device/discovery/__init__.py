"""`rtpace discover`: what devices say of themselves on a broker, and a starting file from that."""
