"""What a run chose for itself, as settings that fix the same choice."""

import json
import logging
from pathlib import Path

from rtpace.config.header import Header
from rtpace.core.errors import InputError
from rtpace.host.whole_files import replacing
from rtpace.journal.run_folder import RUN_FILES
from rtpace.learners.nearby.metric import APART
from rtpace.learners.pac.rule import Rule
from rtpace.learners.pac.rules import input_names
from rtpace.measure.record import RunRecord

FILE_NAME = "metric.toml"

Setting = float | str | list["Setting"] | dict[str, float]


def pinned_toml(record: RunRecord) -> str:
    """The last choice of the run's first learner."""
    return _toml(record.header, record.final_rule)


def write_pinned(folder: Path, header: Header, rule: Rule) -> None:
    """Writes nothing unless `rule` explores with settings that were chosen from samples."""
    if rule.automatic and rule.tuned_on and not rule.frozen:
        try:
            with replacing(folder / FILE_NAME, RUN_FILES[FILE_NAME]) as scratch:
                scratch.write_text(_toml(header, rule), "utf-8")
        except InputError as error:  # the journal has the rule, so the run loses nothing
            logging.getLogger("rtpace").warning("the chosen settings were not written: %s", error)


def _toml(header: Header, rule: Rule) -> str:
    learner: dict[str, Setting] = {
        "samples_per_unit": rule.samples_per_unit,
        "exploration_bonus": rule.bonus,
        "q_min": rule.lowest,
        "q_max": rule.highest,
        "tolerance": rule.tolerance,
    }
    tables = {"learner": learner}
    if rule.reward_log_floor:
        learner["log_reward_floor"] = rule.reward_log_floor
    if "radius" in rule.automatic:
        learner |= {"neighbours": rule.neighbours, "local_model": rule.local_model}
        tables["metric"] = _metric_settings(header, rule)
    lines = [f"# Chosen from {rule.tuned_on:,} samples, with gamma = {rule.gamma}. Copy these into your configuration."]
    for table, settings in tables.items():
        lines += ["", f"[{table}]", *(f"{key} = {_literal(value)}" for key, value in settings.items())]
    return "\n".join(lines) + "\n"


def _metric_settings(header: Header, rule: Rule) -> dict[str, Setting]:
    names = input_names(header.spec, header.layout)
    axes = {names[axis.source]: axis for axis in rule.metric.axes if axis.source < len(names)}
    discrete = [name for name, axis in axes.items() if axis.weight == APART]
    floors = {name: axis.log_floor for name, axis in axes.items() if axis.log_floor}
    by_source = {axis.source: axis.weight for axis in rule.metric.axes}
    contexts = [by_source.get(source, 0.0) for source in range(len(names), rule.metric.inputs)]
    settings: dict[str, Setting] = {
        "norm": "euclidean" if rule.metric.euclidean else "max",
        "radius": rule.radius,
        "lipschitz": rule.lipschitz,
        "weights": {name: axes[name].weight if name in axes else 0.0 for name in names if name not in discrete},
        "periods": {name: axis.period for name, axis in axes.items() if axis.period},
        "log10": list(floors),
        "log_floor": floors,
        "discrete": list(discrete),
        "context_weights": [weight for weight in contexts if weight != APART],  # what is apart is the plant's group
    }
    return {key: value for key, value in settings.items() if value not in ([], {})}


def _literal(value: Setting) -> str:
    """Numbers keep every digit, so that the pinned rule is the chosen one."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_literal(key)} = {_literal(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
