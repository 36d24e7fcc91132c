"""The part of a summary that a journal's steps do not show: those that are not there."""

from dataclasses import dataclass
from typing import NamedTuple

from rtpace.measure.summary import Summary


class Spooling(NamedTuple):
    taken: int
    """Steps that were ever journalled, those since deleted included."""
    delivered: int
    waiting: int
    is_known: bool
    """The first release kept no count of what was delivered."""


@dataclass(frozen=True)
class Losses:
    missed_ticks: int
    device_missed_ticks: dict[int, int]
    unrecorded: int
    damaged: int
    unordered: int
    spool: Spooling | None
    """Only of a controller's journal, which holds nothing of what its learner did."""


def count_losses(summary: Summary, losses: Losses) -> None:
    samples, spool = summary["samples"], losses.spool
    journalled = spool.taken if spool else samples["produced"] + losses.damaged
    processed, waiting = (spool.delivered, spool.waiting) if spool else (samples["processed"], 0)
    samples |= {
        "produced": journalled + losses.unrecorded,
        "processed": processed,
        "lost": journalled + losses.unrecorded - processed - waiting,
        "unrecorded": losses.unrecorded,
        "damaged": min(losses.damaged, journalled - processed - waiting),
        "spooled": waiting,
    }
    summary["delay"]["unknown_steps"] += losses.unordered
    if summary["ticks"]:
        summary["ticks"]["missed"] = losses.missed_ticks
        for plant in summary["plants"]:
            plant["ticks"]["missed"] = losses.device_missed_ticks.get(plant["plant"], plant["ticks"]["missed"])
    if spool:
        if not spool.is_known:
            samples["processed"] = samples["spooled"] = None
        samples["updating"] = summary["learner"] = None
        for part in (summary, *summary["plants"]):
            part["delay"] = part["phases"] = None
