"""What a run has learned, from its newest checkpoint and the steps since."""

from rtpace.core.learner import Recipe
from rtpace.core.policy import Policy
from rtpace.core.settings import LearnerSettings
from rtpace.journal.store.journal import Journal
from rtpace.learners.publisher import Publisher
from rtpace.measure import record as whole


def learned_policy(journal: Journal, settings: LearnerSettings | None = None) -> Publisher:
    """The best that its samples support, with no exploring."""
    return whole.learned_policy(journal.read(), settings)


def policy_under(journal: Journal, recipe: Recipe) -> Policy:
    """What another recipe makes of the same samples."""
    from dataclasses import replace

    record = journal.read()
    first = record.schedules[0]
    epoch = replace(record.explored, recipe=recipe, samples=len(first.order))
    return whole.built_once(record.header.task, epoch, record.steps, first.order, first.stored).learner.policy


def stored_policy(journal: Journal) -> bytes:
    """The first learner's newest, packed. Empty if it is bit-exact, or has none yet."""
    return journal.stored_policy(0) or b""
