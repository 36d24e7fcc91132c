"""From what the user named to checked plants, state readers and a rule, before anything is started or written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import numpy as np

from rtpace.config import Config, make_config
from rtpace.config.fields import python_object_name
from rtpace.config.loading import other_algorithms
from rtpace.core.arrays import Floats
from rtpace.core.controller import Controller
from rtpace.core.errors import InputError
from rtpace.core.plant import Plant
from rtpace.core.policy import Policy
from rtpace.core.record import Header, PlantSpec
from rtpace.core.samples import Layout
from rtpace.core.states import StateFunction, StateReader, checked_vector
from rtpace.io.settings import Document, read_document
from rtpace.io.trust import is_trusted
from rtpace.run.fallback import make_fallback
from rtpace.run.plant_kinds import as_plant, check_separate
from rtpace.run.plants import MAX_OBSERVATIONS, common_spec, make_plants
from rtpace.run.rules import make_rule
from rtpace.run.user_code import failure, load_callable

if TYPE_CHECKING:
    from gymnasium import Env

MAX_CONTEXT = 32

PlantSource = Union[str, Path, Callable[..., Any], Plant, "Env[Any, Any]", Sequence[Any]]


@dataclass(frozen=True)
class Station:
    """One plant, with its own pace and budget."""

    index: int
    plant: Plant
    reader: StateReader
    rate_hz: float
    start_s: float
    episodes: int | None
    steps: int | None
    episode_steps: int | None

    @property
    def most_steps(self) -> int | None:
        by_episodes = self.episodes and self.episode_steps and self.episodes * self.episode_steps
        return min(filter(None, (self.steps, by_episodes)), default=None)

    def controller(self, policy: Policy, seed: int, boot: int) -> Controller:
        return Controller(policy, seed, self.index, boot, self.reader.recorded_context.tobytes(), self.reader.fallback)


@dataclass(frozen=True)
class Setup:
    config: Config
    folder: Path
    header: Header
    stations: list[Station]


def prepare(source: PlantSource, overrides: Mapping[str, Any] | None = None) -> Setup:
    """`source` is a preset, "gym:ID", a TOML file, one or more plants or environments, or what makes one."""
    if isinstance(source, str | Path):
        return prepare_document(read_document(source), overrides)
    return _prepare_objects(source, {"plant": {}}, Path.cwd(), overrides)


def _prepare_objects(source: Any, tree: dict[str, Any], folder: Path, overrides: Mapping[str, Any] | None) -> Setup:
    """Plants given from Python, with the settings in `tree`."""
    if callable(source):
        tree = {**tree, "plant": {**tree["plant"], "class": source}}
        return prepare_document(Document(getattr(source, "__name__", "plant"), tree, folder), overrides)
    objects = source if isinstance(source, list | tuple) and source else [source]
    try:
        given = [as_plant(item) for item in objects]
    except Exception as error:
        raise failure("making the plant", error) from error
    kind = type(getattr(objects[0], "unwrapped", objects[0]))
    tree = {
        **tree,  # plants that are already made take no parameters
        "plant": {**tree["plant"], "class": python_object_name(kind), "parameters": {}},
        "plants": [{**entry, "parameters": {}} for entry in tree.get("plants", ())],
    }
    counted = {"run.plants": len(given)} if len(given) > 1 else {}
    return prepare_document(Document(kind.__name__, tree, folder), {**counted, **(overrides or {})}, given)


def prepare_document(
    document: Document, overrides: Mapping[str, Any] | None = None, given: Sequence[Any] = ()
) -> Setup:
    config, folder = make_config(document.tree, overrides), document.folder
    plants = make_plants(config, folder, given)
    check_separate(plants)
    spec = common_spec(config.plant.name or document.name, config, plants)
    features, bound = (
        None if code is None else load_callable(code, folder, setting)
        for code, setting in ((config.metric.features, "metric.features"), (config.learner.q_bound, "learner.q_bound"))
    )
    fallback = make_fallback(config, spec, folder)
    masked = (fallback is not None and fallback.guards) or any(plant.masks_actions for plant in plants)
    contexts = _contexts(config, plants)
    groups = plant_groups(config)
    if spec.states is not None and config.metric.radius is None and any(config.metric.context_weights or ()):
        raise InputError(
            "a finite plant with no metric keeps different contexts apart, whatever metric.context_weights says: "
            "for them to share, give metric.lipschitz and metric.radius too"
        )
    contexts_matter = (
        features is not None
        or config.metric.context_weights is not None
        or any((context != contexts[0]).any() for context in contexts)
    )
    layout = Layout(
        observations=len(spec.observations),
        contexts=len(contexts[0]) * contexts_matter + (groups is not None),
        features=0 if features is None else _feature_count(features, plants[0], spec, contexts[0]),
        mask_bytes=-(-len(spec.actions) // 8) if masked else 0,
        bounds=int(bound is not None),
    )
    stations = []
    for index, plant in enumerate(plants):
        entry = config.entry(index)
        budget = entry if entry.episodes or entry.steps else config.run
        group = None if groups is None else groups[index]
        station = Station(
            index=index,
            plant=plant,
            reader=StateReader(layout, len(spec.actions), contexts[index], group, features, bound, fallback),
            rate_hz=entry.rate_hz or config.run.rate_hz,
            start_s=entry.start_s,
            episodes=budget.episodes,
            steps=budget.steps,
            episode_steps=config.plant.episode_steps or plant.episode_steps,
        )
        stations.append(station)
    rule = make_rule(config, spec, layout, groups is not None)
    stored = _as_stored(config) | other_algorithms(document.tree, overrides, _as_stored)
    header = Header(spec, layout, rule, config.run.seed, config.run.learners, stored, str(folder))
    return Setup(config, folder, header, stations)


def _contexts(config: Config, plants: list[Plant]) -> list[Floats]:
    contexts: list[Floats] = []
    for index, plant in enumerate(plants):
        given = config.entry(index).context
        size = len(contexts[0]) if contexts else None
        contexts.append(checked_vector(plant.context if given is None else given, size, f"plant {index}'s context"))
    if len(contexts[0]) > MAX_CONTEXT:
        raise InputError(f"a context has at most {MAX_CONTEXT} numbers, not {len(contexts[0])}")
    return contexts


def _as_stored(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json", fallback=python_object_name)


def plant_groups(config: Config) -> list[int] | None:
    """Plants in different groups share nothing. None if there is only one group."""
    labels = [config.entry(index).group for index in range(config.plant_count)]
    if config.metric.unrelated:
        if any(labels):
            raise InputError("metric.unrelated gives each plant a group of its own: leave out plants.group")
        return list(range(len(labels))) if len(labels) > 1 else None
    distinct = list(dict.fromkeys(labels))
    return [distinct.index(label) for label in labels] if len(distinct) > 1 else None


def _feature_count(features: StateFunction, plant: Plant, spec: PlantSpec, context: Floats) -> int:
    try:
        start = checked_vector(plant.reset(np.random.default_rng(0)), len(spec.observations), "the first observation")
        count = len(checked_vector(features(start, context.copy()), None, "the result of metric.features"))
    except Exception as error:
        raise failure("trying metric.features on a first observation", error) from error
    if not 1 <= count <= MAX_OBSERVATIONS:
        raise InputError(f"metric.features must return 1 to {MAX_OBSERVATIONS} numbers, not {count}")
    return count


def prepare_again(
    header: Header, source: PlantSource | None = None, overrides: Mapping[str, Any] | None = None
) -> Setup:
    """The plants of an earlier run: those that its journal names, or `source` if the user gives them."""
    config, folder = header.config, Path(header.config_folder)
    if isinstance(source, str | Path):
        count = config["run"]["plants"]
        setup = prepare(source, {**({"run.plants": count} if count else {}), **(overrides or {})})
    elif source is None and is_trusted(header):
        setup = prepare_document(Document(header.spec.name, config, folder), overrides)
    elif source is not None and (is_trusted(header) or is_trusted(_without_class(header))):
        setup = _prepare_objects(source, config, folder, overrides)
    else:
        raise InputError(
            "this run names code that you have not run from here before, so it is not loaded: "
            "give the plant's TOML file with --plant"
        )
    check_same_plant(setup, header.spec, header.layout)
    if isinstance(source, str | Path):
        _check_parameters(setup.header.config, config, overrides or {})
    return setup


def check_same_plant(setup: Setup, spec: PlantSpec, layout: Layout) -> None:
    ours = setup.header
    for part, now, then in (
        ("observations", ours.spec.observations, spec.observations),
        ("actions", ours.spec.actions, spec.actions),
        ("features, contexts, masks or limits", ours.layout, layout),
    ):
        if now != then:
            raise InputError(f"the plant's {part} are not the run's: {now} against {then}")


def _without_class(header: Header) -> Header:
    return replace(header, config={**header.config, "plant": {**header.config["plant"], "class": None}})


def _check_parameters(now: dict[str, Any], then: dict[str, Any], overrides: Mapping[str, Any]) -> None:
    """A file does not hold what was changed with --set, and would quietly stand for another plant."""
    ours, theirs = (
        [config["plant"]["parameters"] | entry["parameters"] for entry in config["plants"] or [{"parameters": {}}]]
        for config in (now, then)
    )
    if ours != theirs and not any("parameters" in path or path in ("plant", "plants") for path in overrides):
        raise InputError(
            f"the plant's parameters are not the run's: {ours!r:.200} against {theirs!r:.200}. "
            "Give the ones that you mean with --set plant.parameters.NAME=VALUE"
        )
