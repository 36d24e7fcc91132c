"""Recipes and tasks from a few keywords, and a look inside the papers' learners."""

from dataclasses import fields, replace

from rtpace.core.learner import Task
from rtpace.core.metric import Coordinate, Metric
from rtpace.core.settings import MetricSection
from rtpace.core.snapshot import Epoch
from rtpace.core.spec import PlantSpec
from rtpace.learners.nearby.units import Reading
from rtpace.learners.pac.settings import PacSettings
from rtpace.learners.pac.variants import Concurrent
from rtpace.learners.publisher import built_on, learned_epoch


def plain_metric(inputs, actions, euclidean=False, weight=1.0, period=0.0):
    axes = tuple(Coordinate(source, weight, period=period) for source in range(inputs))
    return Metric(inputs, axes, euclidean, actions)


def recipe_of(metric, **changes):
    """The concurrent learner's. A keyword is a field of the recipe or of its reading."""
    read = {field.name: changes.pop(field.name) for field in fields(Reading) if field.name in changes}
    plain = Concurrent(Reading(metric, **read), gamma=0.9, tolerance=1e-3, radius=0.0, lipschitz=1.0, max_units=10**6)
    return replace(plain, **changes)


def task_of(layout, actions=3, **settings):
    observations = tuple(f"x{index}" for index in range(layout.observations))
    spec = PlantSpec("made-up", observations, tuple(f"a{index}" for index in range(actions)), None, True)
    return Task(spec, layout, PacSettings(**settings), MetricSection())


def learned_from(task, recipe, records):
    """The publisher of the learned policy."""
    return built_on(task, learned_epoch(task, Epoch(recipe), len(records)), records)


def units_of(publisher):
    return publisher.learner.policy.units


def values_of(publisher):
    return publisher.learner.policy.arrays()["values"]
