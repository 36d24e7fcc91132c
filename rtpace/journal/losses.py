"""What a journal remembers of the ticks and steps that it does not hold."""

from pydantic import TypeAdapter, ValidationError

from rtpace.core.samples import PRIOR_PLANT
from rtpace.journal.store.file import damaged
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.rebuilding import Salvage
from rtpace.measure.memory import KeptCounts, Memory
from rtpace.measure.summary import Losses, Spooling

MEMORY_FACT = "memory"
TOLD_FACT = "controllers"
"""A learner's: the counts that each controller's status gave last, by its `journal_id`."""

MEMORY_JSON = TypeAdapter(Memory)


def memory_of(journal: Journal) -> Memory:
    try:
        return MEMORY_JSON.validate_python(journal.fact(MEMORY_FACT) or {})
    except ValidationError:
        raise damaged(journal.path, "its record of stops and counts cannot be read") from None


def _device_missed(memory: Memory) -> dict[int, int]:
    """A device's steps do not show the ticks that were missed after the last of them."""
    return {int(plant): link["totals"].get("missed", 0) for plant, link in memory.device_links.items()}


def missed_ticks_of(journal: Journal, memory: Memory) -> int:
    # A device's steps also count the ticks that it rightly spent between episodes, or stopped.
    if (devices := _device_missed(memory)) or journal.header.config.device:
        return sum(devices.values())
    return journal.tally.by_plant("missed").total() + (memory.counts or KeptCounts()).unrecorded_missed


def losses_of(journal: Journal) -> Losses:
    memory, told = memory_of(journal), (journal.fact(TOLD_FACT) or {}).values()
    kept, salvage, spool = memory.counts or KeptCounts(), Salvage.of(journal) or Salvage(), None
    counts, dropped = journal.step_counts(), journal.tally.dropped
    for learner in journal.tally.learners if salvage.lost_steps else ():  # it may know of a lost end
        counts |= {source: count for source, count in learner.counts.items() if count > counts.get(source, 0)}
    taken = sum(count for (plant, _), count in counts.items() if plant != PRIOR_PLANT)
    if journal.fact("role") == "controller":
        settled = min(kept.settled, taken)
        spool = Spooling(settled - sum(kept.abandoned.values()), taken - settled, bool(memory.counts))
    return Losses(
        journalled=taken,
        missed_ticks=max(missed_ticks_of(journal, memory), sum(one["missed_ticks"] for one in told)),
        device_missed_ticks=_device_missed(memory),
        unrecorded=kept.unrecorded + sum(one["unrecorded_steps"] for one in told),
        damaged=salvage.lost_steps,
        expired=dropped.expired,
        discarded=dropped.discarded,
        spool=spool,
    )
