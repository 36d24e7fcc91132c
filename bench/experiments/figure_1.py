"""Figure 1 of the 2013 paper: C-PACE on HIV, with its baselines and with the paper's literal settings."""

from pathlib import Path

import click
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from support.journals import read_run

from rtpace.cli.study_text import study_display
from rtpace.measure.episodes import episode_returns
from rtpace.sim.hiv import DOSES
from rtpace.study.driver import Study, run_study

ALGORITHMS = ("cpace", "concurrent", "epsilon-greedy", "discretised", "random")
LITERAL = Path(__file__).with_name("hiv_literal.toml")
DISCOUNTS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.98)
"""The paper does not state its own."""
HEALTHY_E = 1.8e5
"""An episode is healthy if E ends above this, about half of its value at the healthy equilibrium."""
LAST_EPISODES = 50
STEP_DAYS = 5
DPI = 80
STATES = ("T1", "T2", "T1*", "T2*", "V", "E")


def runs_of(study: Study, arm: int) -> list[np.ndarray]:
    """Each seed's steps."""
    count = len(study.table["seeds"])
    rows = study.table["runs"][arm * count : (arm + 1) * count]
    return [read_run(study.folder / "runs" / row["name"]).steps for row in rows]


def table_row(label: str, runs: list[np.ndarray]) -> str:
    ends, returns = zip(*map(episode_returns, runs), strict=True)
    healthy = np.array([steps["next_obs"][last, -1] > HEALTHY_E for steps, last in zip(runs, ends, strict=True)])
    cells = [
        label,
        f"{healthy.shape[1]:,}",
        ", ".join(str(seed.argmax() + 1) if seed.any() else "never" for seed in healthy),
        f"{healthy[:, -LAST_EPISODES:].mean():.0%}",
        f"{np.array(returns)[:, -LAST_EPISODES:].mean():.2e}",
    ]
    return f"| {' | '.join(cells)} |"


def draw_schedule(axes: Axes, episode: np.ndarray) -> None:
    given = np.array(DOSES)[episode["action"]] > 0
    for row, colour in enumerate(("C0", "C3")):
        days = episode["step"][given[:, row]] * STEP_DAYS
        axes.broken_barh([(day, STEP_DAYS) for day in days], (row - 0.35, 0.7), color=colour, linewidth=0)
    axes.set_yticks([0, 1], ["RTI", "PI"])
    axes.set(title="(b) Drugs in C-PACE's last episode, first seed", xlabel="day", xlim=(0, len(episode) * STEP_DAYS))


def draw(preset: Study, literal: Study, episode: np.ndarray) -> Figure:
    figure = Figure((11, 9.5), DPI, layout="constrained")
    panels = figure.subplot_mosaic("aaz\nbbb\ncde\nfgh", height_ratios=(3.6, 0.8, 2, 2))
    for algorithm, curve in zip(ALGORITHMS, preset.table["curves"], strict=True):
        (mean,) = panels["a"].plot(curve["episode"], curve["discounted_returns"], linewidth=1.2, label=algorithm)
        if low := curve["discounted_returns_low"]:
            high = curve["discounted_returns_high"]
            panels["a"].fill_between(curve["episode"], low, high, color=mean.get_color(), alpha=0.15, linewidth=0)
    panels["a"].set(title="(a) Discounted return, with 95% intervals", xlabel="episode")
    panels["a"].legend(loc="upper left")
    for gamma, curve in zip(DISCOUNTS, literal.table["curves"], strict=True):
        panels["z"].semilogy(curve["episode"], curve["returns"], linewidth=1.2, label=f"γ = {gamma}")
    panels["z"].set(title="Literal settings: plain return", xlabel="episode")
    panels["z"].legend(loc="upper left", fontsize=8)
    draw_schedule(panels["b"], episode)
    path = np.vstack([episode["obs"], episode["next_obs"][-1:]])
    for letter, name, values in zip("cdefgh", STATES, path.T, strict=True):
        panels[letter].semilogy(np.arange(len(path)) * STEP_DAYS, values)
        panels[letter].set(title=f"({letter}) {name}", xlabel="day")
    for letter in "azcdefgh":
        panels[letter].grid(alpha=0.25)
    return figure


@click.command(help=__doc__)
@click.option("--out", type=Path, default="studies/figure-1", show_default=True)
@click.option("--seeds", default=5, show_default=True)
@click.option("--jobs", type=int)
def main(out: Path, seeds: int, jobs: int | None) -> None:
    def study(plant: str | Path, vary: dict[str, tuple], folder: str) -> Study:
        options = {"settings": {"run.update_every": 100, "tce.enabled": False}, "seeds": seeds, "jobs": jobs}
        with study_display() as show:
            return run_study(plant, vary=vary, out=out / folder, keep_runs=True, progress=show, **options)

    ours = study("hiv", {"learner.algorithm": ALGORITHMS}, "preset")
    literal = study(LITERAL, {"learner.gamma": DISCOUNTS}, "literal")
    print(f"| Learner | Episodes | First healthy episode, by seed | Healthy | Return |\n{'|---' * 5}|")
    for arm, algorithm in enumerate(ALGORITHMS):
        print(table_row(f"`{algorithm}`", runs_of(ours, arm)))
    for arm, gamma in enumerate(DISCOUNTS):
        print(table_row(f"Literal, γ = {gamma}", runs_of(literal, arm)))
    steps = runs_of(ours, 0)[0]
    draw(ours, literal, steps[steps["episode"] == steps["episode"][-1]]).savefig(out / "figure-1.png")
    print(f"\nThe last two columns are over the last {LAST_EPISODES} episodes. The figure is {out / 'figure-1.png'}")


if __name__ == "__main__":
    main()
