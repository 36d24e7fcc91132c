"""`rtpace study`: many runs over paired seeds. docs/study.md describes it."""
