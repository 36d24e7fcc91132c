"""Which runs a study makes. Every arm is checked here, before the first one starts."""

import contextlib
import copy
import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rtpace.config.documents import Document, read_document
from rtpace.config.safety import check_may_command
from rtpace.config.schema.loading import dotted
from rtpace.config.setup import PlantSource, Setup, prepare, prepare_document
from rtpace.core.errors import InputError, RtpaceError
from rtpace.core.settings import DEFAULT_ALGORITHM, PAPERS_ALGORITHM, python_object_name
from rtpace.journal.scoring import Yardstick, plant_models
from rtpace.measure.tce.learned import LearnedValues
from rtpace.study.fingerprint import describe_objects, file_digests, imported_files, named_files
from rtpace.study.folder import VERSION_PART
from rtpace.study.table import arm_label

MAX_ARMS = 256
MAX_RUNS = 100_000

Arm = dict[str, Any]
"""One value for each setting that is varied."""

_SAME_IN_ALL_ARMS = ("run.seed", "run.broker", "run.virtual", "tce")


@dataclass(frozen=True)
class Trial:
    """One run of a study."""

    arm: Arm
    seed: int
    keep_run: bool = False
    scored: bool = True

    @property
    def name(self) -> str:
        return f"{digest(self.arm)}-seed-{self.seed}"

    def failure(self, error: RtpaceError) -> RtpaceError:
        return type(error)(", ".join(filter(None, (arm_label(self.arm), f"seed {self.seed}: {error}"))))


@dataclass(frozen=True)
class StudySource:
    """All that a worker needs to make any run of a study."""

    plant: Document | PlantSource
    settings: dict[str, Any]
    share_budget: bool
    default_algorithm: str | None = None
    """For the arms that name none. Without it, each gets the one that its settings call for."""
    gamma: float | None = None
    """The discount that every run is scored with. None if there is no scoring."""
    learned: LearnedValues | None = None
    """Those of the run that is the `learned` reference."""

    @cached_property
    def yardstick(self) -> Yardstick | None:
        """A worker builds the reference once, for all its runs."""
        learned = self.learned.reference() if self.learned else None
        return None if self.gamma is None else Yardstick(self.gamma, learned)

    def setup(self, arm: Arm, more: Mapping[str, Any] | None = None) -> Setup:
        settings = {**self.settings, **arm, **(more or {})}
        setup = self._prepare(settings)
        if self.share_budget:
            plants, run = setup.config.plant_count, setup.config.run
            budgets = {"run.episodes": run.episodes, "run.steps": run.steps}
            if any(entry.episodes or entry.steps for entry in setup.config.plants):
                raise InputError("--share-budget cannot divide budgets that are given for each plant")
            for path, budget in budgets.items():
                if budget and budget % plants:
                    raise InputError(f"--share-budget cannot divide {path} = {budget} evenly among {plants} plants")
            setup = self._prepare(settings | {path: budget and budget // plants for path, budget in budgets.items()})
        return setup

    def _prepare(self, settings: dict[str, Any]) -> Setup:
        if isinstance(self.plant, Document):
            setup = prepare_document(self.plant, settings)
        else:
            with sending():
                fresh = copy.deepcopy(self.plant)  # a plant must not carry its state into the next run
            setup = prepare(fresh, settings)
        return setup.with_default(self.default_algorithm) if self.default_algorithm else setup


@contextlib.contextmanager
def sending() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(f"the plant cannot be sent to a worker ({error}): pass its class or a factory") from error


@dataclass(frozen=True)
class StudyPlan:
    source: StudySource
    name: str
    arms: list[Arm]
    seeds: range
    virtual: bool
    on_device: bool
    reference: str | None
    """The kind of reference. None if there is no scoring."""
    reference_arms: list[Arm]
    """Those that may supply the `learned` reference: the arms with the most plants, since they see every context."""
    identity: dict[str, str]
    """Digests of all that two invocations must share if they are to share results."""
    dependencies: dict[str, str]
    """More of the same, which a folder from 0.1.0 did not record."""

    def trials(self, keep_runs: bool) -> list[Trial]:
        """Seed by seed, so that a drift in the machine's load falls on all arms alike."""
        return [Trial(arm, seed, keep_runs) for seed in self.seeds for arm in self.arms]


def plain(value: Any) -> Any:
    """A value as JSON holds it."""
    return json.loads(
        json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else python_object_name(item))
    )


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:12]


def make_plan(
    plant: PlantSource,
    axes: Mapping[str, list[Any]],
    settings: Mapping[str, Any],
    seeds: int,
    share_budget: bool,
    default_algorithm: str | None = None,
) -> StudyPlan:
    settings = dotted(settings)
    arm_count = math.prod(map(len, axes.values()))
    if seeds < 1:
        raise InputError(f"a study needs 1 or more seeds, not {seeds}")
    if arm_count > MAX_ARMS or arm_count * seeds > MAX_RUNS:
        raise InputError(
            f"this is {arm_count:,} combinations of settings and {arm_count * seeds:,} runs; "
            f"the limits are {MAX_ARMS} and {MAX_RUNS:,}"
        )
    arms = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    given = read_document(plant) if isinstance(plant, str | Path) else plant
    source = StudySource(given, {**_clock(given, axes, settings), **settings}, share_budget, default_algorithm)

    source, setups = _with_common_defaults(source, arms)
    first = setups[0].config
    if first.run.virtual and first.device:
        raise InputError("a device keeps its own time: leave out --virtual, --delay and --update-every")
    act_in_step = not any(entry.rate_hz or entry.start_s for entry in first.plants)
    if first.run.virtual and "run.rate_hz" in axes and act_in_step:
        raise InputError("in virtual time the tick rate changes nothing: sweep it in real time, with no delay set")
    for setup in setups:
        check_may_command(setup.config)
    source.setup(arms[0], {"run.seed": first.run.seed + seeds - 1})  # the last seed must be one too
    reference = _common_reference(setups) if first.tce.enabled else None
    source = replace(source, gamma=setups[0].header.gamma if reference else None)
    most_plants = max(setup.config.plant_count for setup in setups)
    named = {path for setup in setups for path in named_files(setup.header.document, setup.folder)}
    return StudyPlan(
        source=source,
        name=setups[0].header.spec.name,
        arms=arms,
        seeds=range(first.run.seed, first.run.seed + seeds),
        virtual=first.run.virtual,
        on_device=first.device is not None,
        reference=reference,
        reference_arms=[arm for arm, setup in zip(arms, setups, strict=True) if len(setup.stations) == most_plants],
        identity={
            VERSION_PART: digest(version("rtpace")),
            "plant": digest(given.tree if isinstance(given, Document) else setups[0].header.config.plant.factory),
            "code": digest(file_digests(named)),
            "set of fixed settings": digest([public_settings(source), share_budget, source.gamma]),
            "set of varied settings": digest(sorted(axes)),
        },
        dependencies=_dependencies(source, named, setups[0].folder),
    )


def _clock(plant: Document | PlantSource, axes: Iterable[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Virtual time, unless the plant is a device or the command asks for something that only real time has."""
    named = {*axes, *settings}
    real_time = (isinstance(plant, Document) and "device" in plant.tree) or named & {"run.rate_hz", "run.broker"}
    if settings.get("run.virtual", not real_time or bool(named & {"run.delay", "run.update_every"})):
        return {"run.virtual": True, "run.broker": None}  # the file's broker is for its real runs
    return {"run.virtual": False}


def public_settings(source: StudySource) -> dict[str, Any]:
    """Those that say what is studied. The broker's address may hold a password."""
    return {path: plain(value) for path, value in source.settings.items() if path not in ("run.broker", "run.seed")}


def checked_axes(vary: Mapping[str, Iterable[Any]], settings: Mapping[str, Any]) -> dict[str, list[Any]]:
    axes = {}
    for path, given in vary.items():
        if any(path == fixed or path.startswith(f"{fixed}.") for fixed in _SAME_IN_ALL_ARMS):
            raise InputError(f"{path} cannot be varied: all arms share their seeds, their clock and their scoring")
        if path in dotted(settings):
            raise InputError(f"{path} is both varied and set")
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise InputError(f"{path} needs a list of values, not {given!r:.80}")
        values = [value.tolist() if hasattr(value, "tolist") else value for value in itertools.islice(given, MAX_RUNS)]
        if not values or len(set(map(digest, values))) < len(values):
            raise InputError(f"{path} needs one or more values that all differ, not {plain(values)!r:.200}")
        axes[path] = values
    return axes


def _with_common_defaults(source: StudySource, arms: list[Arm]) -> tuple[StudySource, list[Setup]]:
    """Arms differ only in what is varied, and not in the algorithm or the discount that would follow from it."""
    setups = [_checked_setup(source, arm) for arm in arms]
    unnamed = {setup.config.learner.algorithm for setup in setups if not setup.is_algorithm_named}
    default = DEFAULT_ALGORITHM if unnamed == {DEFAULT_ALGORITHM} else PAPERS_ALGORITHM
    source = replace(source, default_algorithm=default)
    setups = [setup.with_default(default) for setup in setups]
    learners = [setup.config.learner for setup in setups]
    if len({one.gamma for one in learners}) > 1 and not any("gamma" in one.model_fields_set for one in learners):
        source = replace(source, settings=source.settings | {"learner.gamma": max(one.gamma for one in learners)})
        setups = [_checked_setup(source, arm) for arm in arms]
    return source, setups


def _checked_setup(source: StudySource, arm: Arm) -> Setup:
    try:
        setup = source.setup(arm)
    except InputError as error:
        raise InputError(f"with {arm_label(arm)}: {error}" if arm else str(error)) from error
    if not all(station.episodes or station.steps for station in setup.stations):
        raise InputError("a study needs runs that end: give --episodes or --steps")
    return setup


def _common_reference(setups: list[Setup]) -> str:
    if len({setup.header.spec.box is None for setup in setups}) > 1:
        raise InputError(
            "some arms have continuous actions and others a grid, so no one reference can score them: "
            "give plant.action_levels, or compare returns alone with --no-tce"
        )
    kinds = {plant_models(setup)[0] for setup in setups}
    if len(kinds) > 1:
        raise InputError(f"the arms have different references ({', '.join(sorted(kinds))}): give --no-tce")
    (kind,) = kinds

    def problem(setup: Setup) -> object:
        config = setup.header.config
        return config.plant, config.plants, config.metric.features, setup.header.layout

    if kind == "learned" and any(problem(setup) != problem(setups[0]) for setup in setups):
        raise InputError(
            "one learned reference cannot score arms that differ in their plants, features or contexts: "
            "give the plant a model, or compare returns alone with --no-tce"
        )
    if kind == "learned" and len({setup.header.gamma for setup in setups}) > 1:
        raise InputError("one learned reference has one discount: vary learner.gamma with a model, or with --no-tce")
    return kind


def _dependencies(source: StudySource, named: set[Path], folder: Path) -> dict[str, str]:
    objects: list[Any] = [value for value in source.settings.values() if callable(value)]
    if not isinstance(source.plant, Document):
        objects += source.plant if isinstance(source.plant, list | tuple) else [source.plant]
    parts = {
        "imported module": file_digests(imported_files(named, folder)),
        "plant or function from Python": objects and describe_objects(objects),
    }
    return {name: digest(part) for name, part in parts.items() if part}
