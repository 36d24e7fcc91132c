"""How far a run has come, as the live view and the log show it."""

from collections.abc import Callable
from dataclasses import dataclass

from rtpace.core.arrays import Records
from rtpace.core.spec import PlantSpec
from rtpace.host.text import clock_text, printable
from rtpace.measure.goal.performance import errors_of
from rtpace.measure.phases import OutlookFigures

RECENT_RETURNS = 60
_RETURNS_IN_MEAN = 10

Loop = tuple[str, float | None, float | None, float | None]
"""A reading's name, its newest value, its set point, and its mean error in the recent steps, where these are known."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    plant: str
    state: str
    steps: int = 0
    total_steps: int | None = None
    episodes: int = 0
    total_episodes: int | None = None
    elapsed_s: float = 0.0
    recent_returns: tuple[float, ...] = ()
    """Oldest first. The last RECENT_RETURNS are shown."""
    observation_names: tuple[str, ...] = ()
    final_observation: tuple[float, ...] = ()
    """Where the last finished episode ended."""
    loops: tuple[Loop, ...] = ()
    """With a goal. They are shown in place of returns."""
    units: int = 0
    outlook: OutlookFigures | None = None
    """Of a learner that settles by itself, as in summary.json but with no measured return."""
    learner_lag_samples: int = 0
    delay_steps: int = 0
    missed_ticks: int | None = None
    """None in virtual time."""

    @property
    def fraction_done(self) -> float | None:
        """Of whichever budget is nearer its end. None without a budget."""
        budgets = ((self.steps, self.total_steps), (self.episodes, self.total_episodes))
        return max((min(done / total, 1.0) for done, total in budgets if total), default=None)

    @property
    def remaining_s(self) -> float | None:
        done = self.fraction_done
        return self.elapsed_s * (1 - done) / done if done else None

    def position_text(self) -> str:
        steps = f"step {_of(self.steps, self.total_steps)}"
        is_endless = self.loops and not (self.episodes or self.total_episodes)
        return steps if is_endless else f"episode {_of(self.episodes, self.total_episodes)}, {steps}"

    def loop_texts(self) -> list[str]:
        return [
            (f"{name} not known" if value is None else f"{name} {value:.4g}")
            + ("" if wanted is None else f" for {wanted:.4g}")
            + ("" if error is None else f" (mean error {error:.2g})")
            for name, value, wanted, error in self.loops
        ]

    def return_text(self) -> str:
        returns = self.recent_returns[-_RETURNS_IN_MEAN:]
        if not returns:
            return "no finished episode"
        return f"mean return {sum(returns) / len(returns):.4g} (last {len(returns)})"

    def line(self) -> str:
        """One line of plain text."""
        missed = "" if self.missed_ticks is None else f", missed ticks {self.missed_ticks:,}"
        policy = outlook_text(self.outlook) if self.outlook else f"units {self.units:,}"
        result = ", ".join(self.loop_texts()) or self.return_text()
        return printable(
            f"{clock_text(self.elapsed_s)} {self.plant} {self.state}: {self.position_text()}, {result}, "
            f"{policy}, learner lag {self.learner_lag_samples:,}, delay steps {self.delay_steps:,}{missed}"
        )


def loops_of(spec: PlantSpec, recent: Records) -> tuple[Loop, ...]:
    if spec.goal is None or not len(recent):
        return ()
    newest = recent["next_obs"][-1].tolist()
    wanted = {track.reading: newest[track.set_point] for track in spec.goal.tracks}
    return tuple(
        (spec.observations[reading], newest[reading], wanted.get(reading), float(errors.mean()))
        for reading, errors in errors_of(spec.goal, recent).items()
    )


def outlook_text(outlook: OutlookFigures) -> str:
    text = "still exploring" if outlook["exploring"] else f"settled since step {outlook['settled_at_step']:,}"
    predicted = outlook["predicted_return"]
    return text if predicted is None else f"{text}, predicted return {predicted:.4g}"


def _of(done: int, total: int | None) -> str:
    return f"{done:,}" if total is None else f"{done:,}/{total:,}"


Display = Callable[[Progress], None]
