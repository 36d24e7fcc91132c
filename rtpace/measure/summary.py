"""summary.json, as a function of a run's record. docs/run-folder.md describes every field."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Floats, Records
from rtpace.core.samples import PRIOR_PLANT
from rtpace.core.spec import value_range
from rtpace.learners.pac.settings import PacSettings
from rtpace.measure.delay import Delay
from rtpace.measure.diagnosis import diagnose
from rtpace.measure.episodes import episode_returns
from rtpace.measure.link_statistics import LinkStatistics
from rtpace.measure.memory import Memory
from rtpace.measure.phases import exploiting, interventions
from rtpace.measure.record import RunRecord
from rtpace.measure.tce import Cost, add_costs

FORMAT = 1
RATE_TOLERANCE = 0.01
MIN_PERIODS = 10

Summary = dict[str, Any]


def summarise(record: RunRecord, delays: dict[int, Delay], costs: dict[int, Cost] | None, reference: str) -> Summary:
    header, steps, first = record.header, record.steps, record.schedules[0]
    produced = steps["plant"] != PRIOR_PLANT
    processed = min(int(produced[schedule.order].sum()) for schedule in record.schedules)
    last = first.publications[-1] if first.publications else None
    ends, returns = episode_returns(steps)
    exploited = exploiting(record)
    in_order_of_completion = np.argsort(np.argsort(record.full_order())[ends])

    def part(plants: Iterable[int], rows: slice | Flags) -> Summary:
        plants = list(plants)
        own_returns = returns[in_order_of_completion][np.isin(steps["plant"][ends][in_order_of_completion], plants)]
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
        **part(delays, produced),
        "samples": {
            "produced": int(produced.sum()),
            "processed": processed,
            "updating": int((produced[first.order] & first.updating).sum()),
            "lost": int(produced.sum()) - processed,
            "prior": int((~produced).sum()),
        },
        "learner": {
            "units": last.units if last else 0,
            "snapshots": len(first.publications),
            "converged": all(
                not schedule.publications or bool(schedule.publications[-1].converged) for schedule in record.schedules
            ),
            "refused_units": last.refused if last else 0,
        },
        "diagnosis": [finding._asdict() for finding in diagnose(record)],
    }
    summary["plants"] = [
        {"plant": plant, "learner": header.learner_of(plant), **part([plant], rows)}
        for plant, rows in record.plant_rows.items()
    ]
    return summary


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
    configured_hz = config.rate_hz(plant)
    periods_ns = np.diff(steps["time_ns"] - steps["lateness_ns"]) / (1 + steps["missed"][1:].clip(min=0))
    periods_ns = periods_ns[(np.diff(steps["boot"]) == 0) & (periods_ns > 0)]
    if config.device or len(periods_ns) < MIN_PERIODS:
        return configured_hz
    measured_hz = 1e9 / np.median(periods_ns)
    return configured_hz if abs(measured_hz / configured_hz - 1) < RATE_TOLERANCE else float(f"{measured_hz:.3g}")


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
