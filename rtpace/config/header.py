"""A run's set-up, as its journal keeps it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from rtpace.config.schema.loading import make_config
from rtpace.config.schema.whole import Config
from rtpace.core.arrays import Flags, Records
from rtpace.core.errors import InputError
from rtpace.core.learner import Task
from rtpace.core.samples import PRIOR_PLANT, Layout
from rtpace.core.spec import PlantSpec
from rtpace.learners.stored import StoredEpoch

Groups = tuple[int, ...]
"""The number of each plant's group, or empty if all are in one. A group is recorded as one more context value."""


@dataclass(frozen=True)
class Header:
    """All that is needed to replay and measure a run without the user's code."""

    spec: PlantSpec
    layout: Layout
    epoch: Annotated[StoredEpoch, Field(alias="rule")]
    """The one that the run began with."""
    seed: int
    learners: int
    document: Annotated[dict[str, Any], Field(alias="config")]
    """The configuration as it is stored: every setting, and a name for each Python object. Read it through `config`."""
    config_folder: str
    groups: Groups | None = None
    """None in a journal from 0.1.0, which has only the groups that its configuration states."""
    episode_steps: int | None = None
    """The most of any plant, if all have a limit. An older journal has only the one that its configuration states."""

    @cached_property
    def config(self) -> Config:
        return make_config(self.document)

    @cached_property
    def task(self) -> Task:
        return task_of(self.config, self.spec, self.layout, self.groups, self.episode_steps)

    @property
    def gamma(self) -> float:
        return self.config.learner.gamma

    def changed(self, section: str, settings: dict[str, Any]) -> "Header":
        return replace(self, document={**self.document, section: self.document[section] | settings})

    def learner_of(self, plant: int) -> int:
        return plant % self.learners

    def serves(self, learner: int, steps: Records) -> Flags:
        """The steps of this learner's plants."""
        flags: Flags = (steps["plant"] != PRIOR_PLANT) & (steps["plant"] % self.learners == learner)
        return flags


def recorded_groups(header: Header) -> Groups:
    return stated_groups(header.config) if header.groups is None else header.groups


def stated_groups(config: Config) -> Groups:
    """Those that the configuration spells out."""
    labels = [config.entry(index).group for index in range(config.plant_count)]
    if config.metric.unrelated and any(labels):
        raise InputError("metric.unrelated gives each plant a group of its own: leave out plants.group")
    return numbered_groups(range(len(labels)) if config.metric.unrelated else labels)


def numbered_groups(labels: Sequence[Hashable]) -> Groups:
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return tuple(numbers[label] for label in labels) if len(numbers) > 1 else ()


def task_of(
    config: Config, spec: PlantSpec, layout: Layout, groups: Groups | None, episode_steps: int | None = None
) -> Task:
    echoes: tuple[int, ...] = ()
    if device := config.device:
        echoes = tuple(
            max((one.ticks - (one.kind == "mean") for one in device.derived.values() if one.of == signal), default=0)
            for signal in device.observations
        )
        echoes = (max(echoes, default=0),) * layout.features or echoes  # a feature may read any signal
    episode_steps = episode_steps or config.plant.episode_steps
    spec = replace(spec, goal=spec.goal.without_set_points()) if spec.goal else spec
    return Task(spec, layout, config.learner, config.metric, bool(groups), echoes, config.run.seed, episode_steps)
