"""`rtpace watch`: the report's page, kept up to date from a journal or a broker."""
