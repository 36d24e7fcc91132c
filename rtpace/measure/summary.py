"""summary.json, as a function of a run's totals. docs/run-folder.md describes every field."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from rtpace.core.snapshot import Publication
from rtpace.core.spec import value_range
from rtpace.learners.pac.settings import PacSettings
from rtpace.measure.finding import Finding
from rtpace.measure.goal.responses import LearnedResponse
from rtpace.measure.link_statistics import LinkStatistics
from rtpace.measure.memory import Memory
from rtpace.measure.tce.cost import NO_COST, Cost, add_costs
from rtpace.measure.totals.whole import RunTotals

FORMAT = 1

Summary = dict[str, Any]


class Spooling(NamedTuple):
    delivered: int
    waiting: int
    is_known: bool
    """The first release kept no count of what was delivered."""


@dataclass(frozen=True)
class Losses:
    journalled: int
    """The plants' steps, those that are no longer there included."""
    missed_ticks: int
    device_missed_ticks: dict[int, int]
    unrecorded: int
    damaged: int
    expired: int
    discarded: int
    spool: Spooling | None
    """Only of a controller's journal, which holds nothing of what its learner did."""


class Learned(NamedTuple):
    """What the learners have come to."""

    processed: int
    """The plants' steps that all of them have taken."""
    lasts: list[Publication]
    responses: list[LearnedResponse] | None
    findings: list[Finding]


def summarise(totals: RunTotals, learned: Learned, losses: Losses) -> Summary:
    """Without TCE."""
    header, first, outlook = totals.header, learned.lasts[0], totals.settling.figures()
    responses = None if learned.responses is None else [one.figures for one in learned.responses]
    summary: Summary = {
        "format": FORMAT,
        "plant": header.spec.name,
        "algorithm": header.config.learner.algorithm,
        "seed": header.seed,
        "gamma": header.gamma,
        **_part(totals, None, losses),
        "samples": _samples(totals, learned.processed, losses),
        "learner": {
            "units": None if outlook else first.units,
            "snapshots": first.number,
            "converged": all(last.converged for last in learned.lasts),
            "refused_units": first.refused,
        },
        "outlook": outlook,
        "goal": totals.performance and totals.performance.figures() | {"responses": responses},
        "diagnosis": [finding._asdict() for finding in learned.findings],
        "plants": [
            {"plant": plant, "learner": header.learner_of(plant), **_part(totals, plant, losses)}
            for plant in totals.plants
        ],
    }
    return summary | {"learner": None, "outlook": None} if losses.spool else summary


def _part(totals: RunTotals, plant: int | None, losses: Losses) -> Summary:
    """Of one plant, or of all."""
    steps, exploit_steps = (totals.counts.total(name, plant) for name in ("steps", "exploit_steps"))
    if ticks := totals.ticks.figures(plant) if totals.ticks else None:
        ticks["missed"] = (
            losses.missed_ticks if plant is None else losses.device_missed_ticks.get(plant, ticks["missed"])
        )
    return {
        "steps": steps,
        "episodes": totals.returns.plants.total("episodes", plant),
        "total_return": totals.returns.plants.total("total_return", plant),
        "episode_returns": totals.returns.listed(plant).tolist(),
        "ticks": ticks,
        "delay": None if losses.spool else _delay(totals, plant),
        "phases": None if losses.spool else {"explore_steps": steps - exploit_steps, "exploit_steps": exploit_steps},
        "fallback": totals.interventions.figures(plant),
        "tce": None,
    }


def _samples(totals: RunTotals, processed: int, losses: Losses) -> Summary:
    spool, journalled = losses.spool, losses.journalled
    uncounted = max(journalled - losses.damaged - totals.steps, 0)
    processed, waiting = (spool.delivered, spool.waiting) if spool else (processed + uncounted, 0)
    is_known = not spool or spool.is_known
    return {
        "produced": journalled + losses.unrecorded,
        "processed": processed if is_known else None,
        "updating": None if spool else totals.counts.total("updating"),
        "lost": journalled + losses.unrecorded - processed - waiting,
        "prior": totals.prior_samples,
        "unrecorded": losses.unrecorded,
        "damaged": min(losses.damaged, journalled - processed - waiting),
        "spooled": waiting if is_known else None,
        "expired": losses.expired,
        "discarded": losses.discarded,
        "uncounted": uncounted,
    }


def deletion_text(expired: int, discarded: int) -> str:
    """Empty if no step has gone."""
    causes = (expired, "gave way to the retention"), (discarded, "came while the journal was full")
    return " and ".join(f"{count:,} {words}" for count, words in causes if count)


def device_summary(memory: Memory) -> Summary | None:
    """How each device's link worked, from what its controller remembers. None if the plants were simulated."""
    return {plant: LinkStatistics(link).summary() for plant, link in memory.device_links.items()} or None


def _delay(totals: RunTotals, plant: int | None) -> Summary:
    lengths, counts = totals.delays.of(plant), totals.counts
    mean = counts.total("total_delay", plant) / max(int(lengths.counts.sum()), 1)
    return {
        "steps": counts.total("delay_steps", plant),
        "stale_steps": counts.total("stale_steps", plant),
        "per_sample": {
            "p50": lengths.quantile(0.5),
            "mean": mean,
            "p99": lengths.quantile(0.99),
            "max": lengths.highest,
        },
        "censored": counts.total("censored", plant),
        "unknown_steps": counts.total("unknown_steps", plant),
    }


def own_value_range(totals: RunTotals) -> tuple[float, float]:
    """Qmin and Qmax in the plant's own reward, whatever the learner is fed. Seen ones stand in for a declared range."""
    header = totals.header
    reward_range = header.spec.reward_range or (totals.signs.lowest_reward, totals.signs.highest_reward)
    lowest, highest = value_range(reward_range, header.gamma, header.spec.can_terminate)
    given = header.config.learner
    if not isinstance(given, PacSettings) or given.log_reward_floor:
        return lowest, highest
    return lowest if given.q_min is None else given.q_min, highest if given.q_max is None else given.q_max


def with_tce(summary: Summary, totals: RunTotals, costs: dict[int, Cost], reference: str) -> Summary:
    def tce(plant: int | None) -> Summary:
        cost = add_costs([*costs.values()]) if plant is None else costs.get(plant, NO_COST)
        return {"tce": _tce(totals, plant, cost, reference)}

    return summary | tce(None) | {"plants": [part | tce(part["plant"]) for part in summary["plants"]]}


def _tce(totals: RunTotals, plant: int | None, cost: Cost, reference: str) -> Summary:
    header, (lowest, highest) = totals.header, own_value_range(totals)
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
        "unscored_steps": max(totals.counts.total("steps", plant) - cost.steps, 0),
        "delay_bound": (highest - lowest) * totals.counts.total("total_delay", plant) if bounded else None,
        "reference": reference,
        "reference_error": cost.reference_error,
    }
