"""From what the user named to checked plants, state readers and a recipe, before anything is started or written."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import numpy as np

from rtpace.config.documents import Document, read_document
from rtpace.config.goal import check_same_schedules, with_goal
from rtpace.config.groups import plant_groups, traits_of
from rtpace.config.header import Groups, Header, recorded_groups, stated_groups, task_of
from rtpace.config.plant_kinds import as_plant
from rtpace.config.plants import common_spec, make_plants
from rtpace.config.rig import Rig, goal_on_rigs
from rtpace.config.safety import make_fallback, safety_of
from rtpace.config.schema.loading import as_stored, dotted, make_config, named_algorithm, other_algorithms
from rtpace.config.schema.whole import Config
from rtpace.config.trust import is_trusted
from rtpace.core.actions import DEFAULT_LEVELS
from rtpace.core.arrays import Floats
from rtpace.core.controller import Station
from rtpace.core.errors import InputError
from rtpace.core.goal.set_points import SetPoints
from rtpace.core.plant import Plant
from rtpace.core.samples import Layout
from rtpace.core.settings import DEFAULT_ALGORITHM, PAPERS_ALGORITHM, python_object_name
from rtpace.core.snapshot import Epoch
from rtpace.core.spec import MAX_OBSERVATIONS, PlantSpec
from rtpace.core.states import StateFunction, StateReader, checked_vector
from rtpace.host.user_code import failure, load_callable
from rtpace.learners.registry import recipe_type

if TYPE_CHECKING:
    from gymnasium import Env

MAX_CONTEXT = 32

PlantSource = Union[str, Path, Callable[..., Any], Plant, "Env[Any, Any]", Sequence[Any]]


@dataclass(frozen=True)
class Setup:
    config: Config
    folder: Path
    header: Header
    stations: list[Station]
    with_groups: Callable[[Groups], "Setup"] = field(repr=False, compare=False)
    """The same plants, grouped as they were in an earlier run."""
    with_settings: Callable[[Mapping[str, Any]], "Setup"] = field(repr=False, compare=False)
    """The same plants, under further overrides."""
    with_default: Callable[[str], "Setup"] = field(repr=False, compare=False)
    """The same plants under this algorithm, unless the user has named one."""
    is_algorithm_named: bool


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
    config = make_config(document.tree, overrides)
    return _set_up(document, overrides or {}, config, make_plants(config, document.folder, given), given)


def _set_up(
    document: Document,
    overrides: Mapping[str, Any],
    config: Config,
    plants: list[Plant],
    given: Sequence[Any],
    default: str | None = None,
) -> Setup:
    folder, is_named = document.folder, named_algorithm(document.tree, overrides) is not None

    def with_settings(more: Mapping[str, Any], default: str | None = default) -> Setup:
        changed = {**overrides, **more}
        new = make_config(document.tree, changed, default)
        # What a device's limit costs depends on the discount.
        return _set_up(document, changed, new, make_plants(new, folder) if new.device else plants, given, default)

    def with_default(algorithm: str) -> Setup:
        stays = is_named or algorithm == config.learner.algorithm
        return with_groups(groups) if stays else with_settings({}, algorithm)

    spec = common_spec(config.plant.name or document.name, config, plants)
    if spec.states is not None and not is_named and config.learner.algorithm == DEFAULT_ALGORITHM:
        return with_settings({}, PAPERS_ALGORITHM)
    features, bound = (
        None if code is None else load_callable(code, folder, setting)
        for code, setting in ((config.metric.features, "metric.features"), (config.learner.q_bound, "learner.q_bound"))
    )
    safety = plants[0].safety if isinstance(plants[0], Rig) else safety_of(config, spec.observations)
    spec = goal_on_rigs(with_goal(spec, config, plants[0], safety.limits), plants)
    fallback = make_fallback(config, spec, folder)
    masked = safety.is_guarded or any(plant.masks_actions for plant in plants)
    contexts = _contexts(config, plants)
    groups = plant_groups(config, traits_of(config, plants, given), contexts)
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
    ungrouped = Layout(
        observations=len(spec.observations),
        contexts=len(contexts[0]) if contexts_matter else 0,
        features=0 if features is None else _feature_count(features, plants[0], spec, contexts[0]),
        mask_bytes=-(-spec.choice_count // 8) if masked else 0,
        bounds=int(bound is not None),
        action_values=len(spec.actions) if spec.box else 0,
    )
    stored = as_stored(config) | other_algorithms(config, document.tree, overrides)

    def with_groups(groups: Groups) -> Setup:
        layout = replace(ungrouped, contexts=ungrouped.contexts + bool(groups))
        stations = []
        for index, plant in enumerate(plants):
            group = groups[index] if groups else None
            reader = StateReader(layout, spec.choice_count, contexts[index], safety, group, features, bound, fallback)
            stations.append(_station(config, index, plant, reader, spec))
        limits = [station.episode_steps or 0 for station in stations]
        longest = int(max(limits)) if all(limits) else None
        recipe = recipe_type(config.learner.algorithm).configure(task_of(config, spec, layout, groups, longest))
        if spec.goal and spec.can_terminate and recipe.policy().new_recall() is None:
            raise InputError(
                f"a goal only has costs, so the algorithm {recipe.name} would learn to end episodes: "
                "use --algorithm model, or a plant with can_terminate = False"
            )
        if config.device and config.device.limits and 0 < recipe.reward_log_floor < 1:
            raise InputError("with device.limits, learner.log_reward_floor must be 1 or more, or a limit would pay off")
        epoch = Epoch(recipe, arithmetic=recipe.arithmetic)
        header = Header(spec, layout, epoch, config.run.seed, config.run.learners, stored, str(folder), groups, longest)
        return Setup(config, folder, header, stations, with_groups, with_settings, with_default, is_named)

    return with_groups(groups)


def _station(config: Config, index: int, plant: Plant, reader: StateReader, spec: PlantSpec) -> Station:
    entry = config.entry(index)
    budget = entry if entry.episodes or entry.steps else config.run
    rate_hz, episode_steps = config.rate_hz(index), config.plant.episode_steps or plant.episode_steps
    budgets, set_points = (budget.steps, budget.episodes), SetPoints(spec.goal) if spec.goal else None
    return Station(index, plant, reader, rate_hz, entry.start_s, episode_steps, *budgets, set_points)


def prepare_without_budgets(source: str | Path, overrides: Mapping[str, Any]) -> Setup:
    """For a daemon, to which only the budgets among the overrides apply."""
    document = read_document(source)
    entries = range(len(make_config(document.tree, overrides).plants)) if "plants" not in overrides else ()
    sections = ["run", *(f"plants.{index}" for index in entries)]
    unlimited = {f"{section}.{budget}": None for section in sections for budget in ("episodes", "steps")}
    return prepare_document(document, {**unlimited, **overrides})


def _contexts(config: Config, plants: list[Plant]) -> list[Floats]:
    contexts: list[Floats] = []
    for index, plant in enumerate(plants):
        given = config.entry(index).context
        size = len(contexts[0]) if contexts else None
        contexts.append(checked_vector(plant.context if given is None else given, size, f"plant {index}'s context"))
    if len(contexts[0]) > MAX_CONTEXT:
        raise InputError(f"a context has at most {MAX_CONTEXT} numbers, not {len(contexts[0])}")
    return contexts


def _feature_count(features: StateFunction, plant: Plant, spec: PlantSpec, context: Floats) -> int:
    if isinstance(plant, Rig):
        count = _feature_count_of_device(features, plant, context)
    else:
        try:
            first = plant.reset(np.random.default_rng(0))
            start = checked_vector(first, len(spec.observations), "the first observation")
            count = len(checked_vector(features(start, context.copy()), None, "the result of metric.features"))
        except Exception as error:
            raise failure("trying metric.features on a first observation", error) from error
    if not 1 <= count <= MAX_OBSERVATIONS:
        raise InputError(f"metric.features must return 1 to {MAX_OBSERVATIONS} numbers, not {count}")
    return count


def _feature_count_of_device(features: StateFunction, plant: Rig, context: Floats) -> int:
    """The device has said nothing yet, and the function need not be defined for what it would never say."""
    first_error = None
    with warnings.catch_warnings(action="ignore"):
        for observation in plant.made_up_observations():
            try:
                return len(checked_vector(features(observation, context.copy()), None, "the result of metric.features"))
            except Exception as error:
                first_error = first_error or error
    assert first_error is not None
    problem = failure("trying metric.features on made-up observations", first_error)
    raise InputError(f"{problem}. If it is meant for a narrow band of readings, give that band in device.ranges")


def prepare_again(
    header: Header, source: PlantSource | None = None, overrides: Mapping[str, Any] | None = None
) -> Setup:
    """The plants of an earlier run: those that its journal names, or `source` if the user gives them."""
    document, folder = header.document, Path(header.config_folder)
    if isinstance(source, str | Path):
        count = header.config.run.plants
        setup = prepare(source, {**({"run.plants": count} if count else {}), **(overrides or {})})
    elif source is None and is_trusted(header):
        setup = prepare_document(Document(header.spec.name, document, folder), overrides)
    elif source is not None and (is_trusted(header) or is_trusted(header, given="/plant/class")):
        setup = _prepare_objects(source, document, folder, overrides)
    else:
        raise InputError(
            "this run names code that you have not run from here before, so it is not loaded: "
            "give the plant's TOML file with --plant"
        )
    algorithm, is_chosen = header.config.learner.algorithm, "learner.algorithm" in dotted(overrides or {})
    setup = grouped_as(acting_as(setup.with_default(algorithm), header.spec, None if is_chosen else algorithm), header)
    check_same_plant(setup, header.spec, header.layout)
    if isinstance(source, str | Path):
        _check_parameters(setup.header.config, header.config, overrides or {})
    return setup


def on_grid(setup: Setup) -> Setup:
    return setup.with_settings({"plant.action_levels": DEFAULT_LEVELS}) if setup.header.spec.box else setup


def acting_as(setup: Setup, spec: PlantSpec, algorithm: str | None = None) -> Setup:
    """With the grid or the box of an earlier run, where that follows from the algorithm alone.

    Any algorithm can use a grid. For a box, the run's own `algorithm` takes over, if it is given.
    """
    if not spec.box:
        return on_grid(setup)
    if not recipe_type(ours := setup.config.learner.algorithm).takes_box:
        if algorithm is None:
            raise InputError(
                f"the run's actions are continuous, and the algorithm {ours} needs a grid of them: "
                "keep the run's algorithm, or start a new folder"
            )
        return setup.with_settings({"learner.algorithm": algorithm})
    return setup


def as_frozen_with(setup: Setup, layout: Layout) -> Setup:
    """A frozen policy has no record of groups, but its layout shows whether its plants all shared."""
    return setup if setup.header.layout == layout else setup.with_groups(stated_groups(setup.config))


def grouped_as(setup: Setup, header: Header) -> Setup:
    """With an earlier run's groups, unless the user has stated others since, or brought plants of new kinds."""
    now, then = setup.config, header.config
    labels_now, labels_then = ([entry.group for entry in config.plants] for config in (now, then))
    if now.metric.unrelated or then.metric.unrelated or (labels_now != labels_then and any(labels_now + labels_then)):
        return setup
    kinds = len(now.plants) or then.plant_count
    if min(kinds, now.plant_count) > then.plant_count:
        return setup
    recorded = recorded_groups(header)
    return setup.with_groups(recorded and tuple(recorded[index % kinds] for index in range(now.plant_count)))


def check_same_plant(setup: Setup, spec: PlantSpec, layout: Layout) -> None:
    ours = setup.header
    if ours.spec.goal and spec.goal:
        check_same_schedules(ours.spec.goal, spec.goal)
    for part, now, then in (
        ("observations", ours.spec.observations, spec.observations),
        ("actions", *(str(one.box or one.actions) for one in (ours.spec, spec))),
        ("features, contexts, masks or limits", ours.layout, layout),
    ):
        if now != then:
            raise InputError(f"the plant's {part} are not the run's: {now} against {then}")


def _check_parameters(now: Config, then: Config, overrides: Mapping[str, Any]) -> None:
    """A file does not hold what was changed with --set, and would quietly stand for another plant."""
    ours, theirs = now.plant_parameters, then.plant_parameters
    if ours != theirs and not any("parameters" in path or path in ("plant", "plants") for path in overrides):
        raise InputError(
            f"the plant's parameters are not the run's: {ours!r:.200} against {theirs!r:.200}. "
            "Give the ones that you mean with --set plant.parameters.NAME=VALUE"
        )
