"""Checkpoints."""

from rtpace.journal.store.journal import Journal
from rtpace.journal.store.room import IsDoneWith


def covered_by_saves(journal: Journal) -> IsDoneWith:
    return lambda tally: False
