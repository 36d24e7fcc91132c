"""How far a run has come, as the live view and the log show it."""

from collections.abc import Callable
from dataclasses import dataclass

from rtpace.host.text import clock_text, printable
from rtpace.measure.phases import OutlookFigures

RECENT_RETURNS = 60
_RETURNS_IN_MEAN = 10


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
        return f"episode {_of(self.episodes, self.total_episodes)}, step {_of(self.steps, self.total_steps)}"

    def return_text(self) -> str:
        returns = self.recent_returns[-_RETURNS_IN_MEAN:]
        if not returns:
            return "no finished episode"
        return f"mean return {sum(returns) / len(returns):.4g} (last {len(returns)})"

    def line(self) -> str:
        """One line of plain text."""
        missed = "" if self.missed_ticks is None else f", missed ticks {self.missed_ticks:,}"
        policy = outlook_text(self.outlook) if self.outlook else f"units {self.units:,}"
        return printable(
            f"{clock_text(self.elapsed_s)} {self.plant} {self.state}: {self.position_text()}, {self.return_text()}, "
            f"{policy}, learner lag {self.learner_lag_samples:,}, delay steps {self.delay_steps:,}{missed}"
        )


def outlook_text(outlook: OutlookFigures) -> str:
    text = "still exploring" if outlook["exploring"] else f"settled since step {outlook['settled_at_step']:,}"
    predicted = outlook["predicted_return"]
    return text if predicted is None else f"{text}, predicted return {predicted:.4g}"


def _of(done: int, total: int | None) -> str:
    return f"{done:,}" if total is None else f"{done:,}/{total:,}"


Display = Callable[[Progress], None]
