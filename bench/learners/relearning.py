"""Returns before and after a plant changes: with no word to the learner, with `rtpace relearn`, and starting over.

Each figure after the change is the mean over as many steps as came before it, and in brackets over their last fifth.
"""

from typing import Any, NamedTuple

import click
import numpy as np

import rtpace
from rtpace.config.setup import Setup, prepare
from rtpace.core.arrays import Floats
from rtpace.core.plant import Outcome
from rtpace.core.snapshot import HeldPolicy
from rtpace.learners.publisher import Publisher
from rtpace.learners.revisions import Revisions
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations
from rtpace.sim.chain import Chain
from rtpace.sim.pendulum import Pendulum
from rtpace.sim.thermal import Thermal

UPDATE_EVERY = 10


class Reversed(Pendulum):
    def step(self, observation: Floats, action: int, rng: np.random.Generator) -> Outcome:
        return super().step(observation, 2 - action, rng)


class Heavy(Pendulum):
    def __init__(self) -> None:
        super().__init__(mass=12.0)


class MovedPrize(Chain):
    """Going left from the fourth state pays 1, and the far end only a tenth."""

    def _reward(self, state: int, action: int) -> float:
        return 1.0 if (state, action) == (3, 0) else min(super()._reward(state, action), 0.1)


class Weak(Thermal):
    def __init__(self) -> None:
        super().__init__(power_1=160.0, power_2=255.0)


class Change(NamedTuple):
    preset: str
    plant: type[rtpace.Plant]
    steps: int


CHANGES = {
    "reversed": Change("pendulum", Reversed, 15_000),
    "heavy": Change("pendulum", Heavy, 15_000),
    "unchanged": Change("pendulum", Pendulum, 15_000),
    "prize": Change("chain", MovedPrize, 10_000),
    "heaters": Change("thermal", Weak, 900),
}
LEARNERS: dict[str, dict[str, Any]] = {
    **{name: {"learner.algorithm": name} for name in ("concurrent", "cpace", "epsilon-greedy", "discretised", "model")},
    "automatic": {f"metric.{name}": None for name in ("radius", "lipschitz", "weights")}
    | {"learner.samples_per_unit": 1},
}


def returns(setup: Setup, publisher: Publisher, revisions: Revisions, steps: int) -> tuple[float, float]:
    """For an episode: over all these steps, and over their last fifth."""
    header, held, rewards = setup.header, HeldPolicy(publisher.epoch), []
    held.adopt(publisher.whole_snapshot())
    simulation = Simulations(
        [Simulation(setup.stations[0], header, held, Scoreboard(setup), boot=int(publisher.processed > 0))]
    )
    for _ in range(steps // UPDATE_EVERY):
        records = header.layout.records(simulation.take(UPDATE_EVERY))
        publisher.ingest(records)
        revisions.add(records)
        revisions.revise_if_due()
        if publisher.update:
            held.adopt(publisher.publish()[0])
        rewards.append(records["reward"].mean() * (header.task.episode_steps or 1))
    return float(np.mean(rewards)), float(np.mean(rewards[-len(rewards) // 5 :]))


def trial(change: Change, learner: str, seed: int, steps: int) -> list[tuple[float, float]]:
    settings = {"run.virtual": True, "run.seed": seed, "run.episodes": 10**6, **LEARNERS[learner]}
    before = prepare(change.preset, settings)
    task, epoch = before.header.task, before.header.epoch
    original = Publisher(task, epoch)
    its_revisions = Revisions(original, epoch, None)
    results = [returns(before, original, its_revisions, steps)]
    for way in ("no word", "relearn", "start over"):
        publisher = Publisher(task, epoch) if way == "start over" else Publisher.restored(task, original.state())
        revisions = Revisions(publisher, epoch, None)
        if way != "start over":
            revisions.restore(its_revisions.state())
        if way == "relearn":
            revisions.changed_at = publisher.processed
        after = prepare(change.preset, settings | {"plant.class": f"{change.plant.__module__}:{change.plant.__name__}"})
        results.append(returns(after, publisher, revisions, steps))
    return results


@click.command(help=__doc__)
@click.argument("names", nargs=-1, required=True, type=click.Choice(list(CHANGES)))
@click.option("--learner", "learners", multiple=True, default=["concurrent"], type=click.Choice(list(LEARNERS)))
@click.option("--steps", type=int, help="Before the change, and after it.")
@click.option("--seeds", default=3)
@click.option("--first-seed", default=0)
def main(names: tuple[str, ...], learners: tuple[str, ...], steps: int | None, seeds: int, first_seed: int) -> None:
    print("| Change | Learner | Steps | Just before | No word | Relearning | Starting over |\n" + "|---" * 7 + "|")
    for name in names:
        for learner in learners:
            count = steps or CHANGES[name].steps
            trials = [trial(CHANGES[name], learner, first_seed + seed, count) for seed in range(seeds)]
            (_, before), *after = np.mean(trials, axis=0)
            each = " | ".join(f"{whole:.3g} ({last:.3g})" for whole, last in after)
            print(f"| {name} | `{learner}` | {count:,} | {before:.3g} | {each} |", flush=True)


if __name__ == "__main__":
    main()
