"""A study's figures: what is kept of each run, and means and paired differences with their intervals."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rtpace.config.schema.whole import RunSection
from rtpace.core.arrays import Floats, Records
from rtpace.measure.episodes import episode_returns
from rtpace.measure.summary import Summary
from rtpace.report.page.numbers import student_t

CONFIDENCE = 0.95
FINAL_SHARE = 0.2
"""The last part of each plant's run, which stands for what was learned."""
CURVE_POINTS = 500
"""A longer learning curve is averaged over blocks of episodes."""

PAIRED = {"tce_increase": ("tce", 1), "return_shortfall": ("mean_return", -1)}
"""The measure behind each paired difference, and the sign that makes a cost positive."""

Row = dict[str, Any]
Table = dict[str, Any]


def value_label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=repr).replace("null", "none")


def arm_label(arm: Mapping[str, Any]) -> str:
    return ", ".join(f"{path}={value_label(value)}" for path, value in arm.items())


def is_of_delay(table: Table) -> bool:
    """Whether the baseline differs from the other arms in its delay, so that what they add is the cost of delay."""
    return table["varied"][:1] in (["run.delay"], ["run.update_every"])


def run_result(summary: Summary, steps: Records, gamma: float, run: RunSection) -> Row:
    """What a study keeps of a run."""
    plants, all_returns, final_rewards = [], [], []
    for part in summary["plants"]:
        own = _with_an_episode(steps[steps["plant"] == part["plant"]])
        ends, returns = episode_returns(own)
        plants.append(
            {
                "ends": (ends + 1).tolist(),
                "returns": returns.tolist(),
                "discounted_returns": episode_returns(own, gamma)[1].tolist(),
                "measures": {
                    "tce": part["tce"] and part["tce"]["total"],
                    "mean_return": _mean(returns),
                    "final_return": _mean(_last_part(returns)),
                },
            }
        )
        all_returns.append(returns)
        final_rewards.append(_last_part(own["reward"]))
    tce, delay, goal = summary["tce"] or {}, summary["delay"], summary["goal"] or {}
    return {
        "seed": summary["seed"],
        "delay_model": "measured" if not run.virtual else "batch" if run.update_every else "latency",
        "measures": {
            "tce": tce.get("total"),
            "tce_on_delay_steps": tce.get("on_delay_steps"),
            "tce_on_other_steps": tce.get("on_other_steps"),
            "delay_bound": tce.get("delay_bound"),
            "mean_return": _mean(np.concatenate(all_returns)),
            "final_return": _mean(np.concatenate([_last_part(returns) for returns in all_returns])),
            "final_reward": _mean(np.concatenate(final_rewards)),
            "steps": summary["steps"],
            "delay_steps": delay["steps"],
            "mean_delay": delay["per_sample"]["mean"],
            "median_delay": delay["per_sample"]["p50"],
            "missed_ticks": summary["ticks"] and summary["ticks"]["missed"],
            "units": summary["learner"]["units"],
            **{name: value for name, value in (summary["outlook"] or {}).items() if name != "remarks"},
            **{f"error_of_{name}": one["mean_error"] for name, one in goal.get("readings", {}).items()},
            **{f"travel_of_{name}": travel for name, travel in goal.get("travel", {}).items()},
        },
        "plants": plants,
    }


def _with_an_episode(steps: Records) -> Records:
    """If a plant never ends an episode, the end of the run does, so that there is always a return to compare."""
    if (steps["terminated"] | steps["truncated"]).any():
        return steps
    ended = steps.copy()
    ended["truncated"][-1:] = True
    return ended


def _last_part(values: Floats) -> Floats:
    return values[len(values) - math.ceil(FINAL_SHARE * len(values)) :]


def _mean(values: Floats) -> float | None:
    return float(values.mean()) if len(values) else None


def steps_to_reach(plants: Sequence[Row], target_return: float) -> float | None:
    """A plant's steps until it first ends an episode on target, averaged over plants. None if one never does."""
    firsts = [
        next((end for end, got in zip(plant["ends"], plant["returns"], strict=True) if got >= target_return), None)
        for plant in plants
    ]
    return None if None in firsts else sum(filter(None, firsts)) / len(firsts)


def interval(samples: Floats) -> tuple[Floats, Floats | None]:
    """The mean over the first axis, and half the width of Student's t interval, which takes two samples."""
    count = len(samples)
    if count < 2:
        return samples.mean(axis=0), None
    return samples.mean(axis=0), student_t(count - 1, (1 + CONFIDENCE) / 2) * samples.std(axis=0, ddof=1) / count**0.5


def _estimate(name: str, samples: Floats | None) -> Row:
    mean, half = (None, None) if samples is None else interval(samples)
    low, high = (None, None) if mean is None or half is None else ((mean - half).tolist(), (mean + half).tolist())
    return {name: None if mean is None else mean.tolist(), f"{name}_low": low, f"{name}_high": high}


def tabulate(arms: Sequence[Row], results: Iterable[Sequence[Row]], target_return: float | None) -> Table:
    """`results` holds each arm's runs, in the same order of seeds.

    An arm's baseline has the first value of the first setting, and the arm's own values of the others.
    """
    table: Table = {"arms": [], "runs": [], "plants": [], "curves": []}
    baselines: dict[str, list[Row]] = {}
    for arm, runs in zip(arms, results, strict=True):
        measures = [dict(run["measures"]) for run in runs]
        baseline = baselines.setdefault(arm_label(dict(list(arm.items())[1:])), measures)
        for run, own, base in zip(runs, measures, baseline, strict=True):
            for name, (measure, sign) in PAIRED.items():
                own[name] = _paired_cost(own[measure], base[measure], sign)
            if target_return is not None:
                own["steps_to_target"] = steps_to_reach(run["plants"], target_return)
            labels = {"delay_model": run["delay_model"], "seed": run["seed"], "name": run["name"]}
            table["runs"].append({**arm, **labels, **own})
        row = {**arm, "delay_model": runs[0]["delay_model"], "seeds": len(runs), **_over_seeds(measures)}
        if target_return is not None:
            row["seeds_on_target"] = sum(own["steps_to_target"] is not None for own in measures)
        table["arms"].append(row)
        table["curves"].append(_curves(runs))
        for plant, parts in enumerate(zip(*(run["plants"] for run in runs), strict=True)):
            table["plants"].append({**arm, "plant": plant, **_over_seeds([part["measures"] for part in parts])})
    return table


def _paired_cost(own: float | None, baseline: float | None, sign: int) -> float | None:
    if own is None or baseline is None:
        return None
    # Equal runs can differ by the rounding of their sums.
    return 0.0 if math.isclose(own, baseline, rel_tol=1e-12) else sign * (own - baseline)


def _over_seeds(measures: Sequence[Row]) -> Row:
    row: Row = {}
    for name in measures[0]:
        values = [own[name] for own in measures]
        # Leaving out the seeds that have no value would flatter the arm.
        row |= _estimate(name, None if None in values else np.array(values, float))
    return row


def _curves(runs: Sequence[Row]) -> Row:
    """Returns by episode, as far as every plant of every run got. A run counts once, as the mean of its plants."""
    episodes = min(len(plant["returns"]) for run in runs for plant in run["plants"])
    block = max(1, math.ceil(episodes / CURVE_POINTS))
    used = episodes - episodes % block
    curves: Row = {"episode": list(range(block, used + 1, block))}
    for name in ("returns", "discounted_returns"):
        by_run = np.array([np.mean([plant[name][:used] for plant in run["plants"]], axis=0) for run in runs])
        curves |= _estimate(name, by_run.reshape(len(runs), used // block, block).mean(axis=2))
    return curves
