"""summary.json, as a function of a run's record. docs/run-folder.md describes every field."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Floats, Records
from rtpace.core.spec import value_range
from rtpace.learners.pac.settings import PacSettings
from rtpace.measure.delay import Delay
from rtpace.measure.diagnosis import diagnose
from rtpace.measure.episodes import episode_returns
from rtpace.measure.goal.performance import GoalFigures, Performance
from rtpace.measure.goal.responses import learned_responses
from rtpace.measure.link_statistics import LinkStatistics
from rtpace.measure.memory import Memory
from rtpace.measure.phases import exploiting, interventions, settling_of
from rtpace.measure.record import RunRecord
from rtpace.measure.tce import Cost, add_costs

FORMAT = 1
RATE_TOLERANCE = 0.01
MIN_PERIODS = 10

Summary = dict[str, Any]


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


def summarise(record: RunRecord, delays: dict[int, Delay], costs: dict[int, Cost] | None, reference: str) -> Summary:
    header, steps, first, produced = record.header, record.steps, record.schedules[0], record.produced
    processed = min(int(produced[schedule.order].sum()) for schedule in record.schedules)
    ends, returns = episode_returns(steps)
    exploited, outlook = exploiting(record), settling_of(record).figures()
    in_order_of_completion = np.argsort(np.argsort(record.full_order())[ends])
    returns, earned_by = returns[in_order_of_completion], steps["plant"][ends[in_order_of_completion]]

    def part(plants: list[int], rows: slice | Flags) -> Summary:
        own_returns = returns[np.isin(earned_by, plants)]
        own_delays = [delays[plant] for plant in plants]
        own_costs = None if costs is None else add_costs([costs[plant] for plant in plants])
        return {
            "steps": len(steps["plant"][rows]),
            "episodes": len(own_returns),
            "episode_returns": own_returns.tolist(),
            "ticks": None if header.config.run.virtual else _ticks(steps, rows, _rate_hz(record, plants)),
            "delay": _delay(own_delays),
            "phases": {
                "explore_steps": int((~exploited[rows]).sum()),
                "exploit_steps": int(exploited[rows].sum()),
            },
            "fallback": interventions(header, steps[rows]),
            "tce": own_costs and _tce(record, own_costs, own_delays, reference),
        }

    summary = {
        "format": FORMAT,
        "plant": header.spec.name,
        "algorithm": header.config.learner.algorithm,
        "seed": header.seed,
        "gamma": header.gamma,
        **part(list(delays), produced),
        "samples": {
            "produced": int(produced.sum()),
            "processed": processed,
            "updating": int((produced[first.order] & first.updating).sum()),
            "lost": int(produced.sum()) - processed,
            "prior": int((~produced).sum()),
        },
        "learner": {
            "units": None if outlook else first.last.units,
            "snapshots": len(first.publications),
            "converged": all(schedule.last.converged for schedule in record.schedules),
            "refused_units": first.last.refused,
        },
        "outlook": outlook,
        "goal": _goal(record),
        "diagnosis": [finding._asdict() for finding in diagnose(record)],
    }
    summary["plants"] = [
        {"plant": plant, "learner": header.learner_of(plant), **part([plant], rows)}
        for plant, rows in record.plant_rows.items()
    ]
    return summary


def _goal(record: RunRecord) -> GoalFigures | None:
    spec = record.header.spec
    if spec.goal is None:
        return None
    performance = Performance(spec.goal, spec.observations)
    performance.add(record.steps)
    responses = learned_responses(record.explored.recipe, record.schedules[0].stored)
    return performance.figures() | {"responses": None if responses is None else [one.figures for one in responses]}


def count_losses(summary: Summary, losses: Losses) -> None:
    """Adds what a journal's steps do not show: those that are not there."""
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
        samples["updating"] = summary["learner"] = summary["outlook"] = None
        for part in (summary, *summary["plants"]):
            part["delay"] = part["phases"] = None


def device_summary(memory: Memory) -> Summary | None:
    """How each device's link worked, from what its controller remembers. None if the plants were simulated."""
    return {plant: LinkStatistics(link).summary() for plant, link in memory.device_links.items()} or None


def _rate_hz(record: RunRecord, plants: list[int]) -> float:
    """The fastest of these plants' rates."""
    default = record.header.config.run.rate_hz
    return float(max((_plant_rate_hz(record, plant) for plant in plants), default=default))


def _plant_rate_hz(record: RunRecord, plant: int) -> float:
    """A controller need not tick at its learner's rate, so the steps' slots decide. A device's rate must agree."""
    config, steps = record.header.config, record.steps[record.plant_rows[plant]]
    configured_hz, measured_hz = config.rate_hz(plant), tick_rate_hz(steps, np.diff(steps["boot"]) == 0, MIN_PERIODS)
    if config.device or measured_hz is None:
        return configured_hz
    return configured_hz if abs(measured_hz / configured_hz - 1) < RATE_TOLERANCE else float(f"{measured_hz:.3g}")


def tick_rate_hz(steps: Records, follows: Flags, least_periods: int) -> float | None:
    """From the slots of one plant's steps, if enough periods count. `follows` says which do."""
    periods_ns = np.diff(steps["time_ns"] - steps["lateness_ns"]) / (1 + steps["missed"][1:].clip(min=0))
    periods_ns = periods_ns[follows & (periods_ns > 0)]
    return float(1e9 / np.median(periods_ns)) if len(periods_ns) >= least_periods else None


def _ticks(steps: Records, rows: slice | Flags, rate_hz: float) -> Summary:
    def microseconds(name: str) -> Summary:
        values = steps[name][rows]
        quantiles = np.percentile(values, [50, 99, 100]) / 1000 if len(values) else np.zeros(3)
        return dict(zip(("p50", "p99", "max"), quantiles.round(2).tolist(), strict=True))

    return {
        "rate_hz": rate_hz,
        "missed": int(steps["missed"][rows].sum()),
        "lateness_us": microseconds("lateness_ns"),
        "decide_us": microseconds("decide_ns"),
    }


def _delay(delays: list[Delay]) -> Summary:
    histogram = np.zeros(max((len(delay.per_sample) for delay in delays), default=0), np.int64)
    for delay in delays:
        histogram[: len(delay.per_sample)] += delay.per_sample
    count = int(histogram.sum())
    p50, p99, longest = np.searchsorted(histogram.cumsum(), np.array([0.5, 0.99, 1.0]) * count).tolist()
    mean = sum(delay.total_delay for delay in delays) / max(count, 1)
    return {
        "steps": sum(int(delay.delay_step.sum()) for delay in delays),
        "stale_steps": sum(int(delay.stale_step.sum()) for delay in delays),
        "per_sample": {"p50": p50, "mean": mean, "p99": p99, "max": longest},
        "censored": sum(delay.censored for delay in delays),
        "unknown_steps": sum(delay.unknown_steps for delay in delays),
    }


def own_value_range(header: Header, rewards: Floats) -> tuple[float, float]:
    """Qmin and Qmax in the plant's own reward, whatever the learner is fed. `rewards` stand in for a declared range."""
    reward_range = header.spec.reward_range or (float(rewards.min(initial=0)), float(rewards.max(initial=0)))
    lowest, highest = value_range(reward_range, header.gamma, header.spec.can_terminate)
    given = header.config.learner
    if not isinstance(given, PacSettings) or given.log_reward_floor:
        return lowest, highest
    return lowest if given.q_min is None else given.q_min, highest if given.q_max is None else given.q_max


def _tce(record: RunRecord, cost: Cost, delays: list[Delay], reference: str) -> Summary:
    header = record.header
    lowest, highest = own_value_range(header, record.steps["reward"])
    covered = header.config.learner.algorithm in ("concurrent", "discretised")
    bounded = covered and header.spec.reward_range is not None  # the rewards seen so far bound nothing
    return {
        "epsilon": header.config.tce.epsilon,
        "total": cost.total,
        "on_delay_steps": cost.on_delay_steps,
        "on_other_steps": cost.on_other_steps,
        "on_fallback_steps": cost.on_fallback_steps,
        "caused_by_fallback": cost.caused_by_fallback,
        "standard_error": cost.standard_error,
        "suboptimal_steps": cost.suboptimal_steps,
        "delay_bound": (highest - lowest) * sum(delay.total_delay for delay in delays) if bounded else None,
        "reference": reference,
        "reference_error": cost.reference_error,
    }
