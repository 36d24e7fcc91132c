"""How far the max in TCE biases the total upward, on `chain` under a fixed policy whose true losses are known."""

import numpy as np
from support.whole_runs import score

from rtpace.core.models import FiniteModel
from rtpace.core.samples import Layout
from rtpace.measure.references import ExactReference
from rtpace.measure.references.cache import ReferenceCache
from rtpace.sim.chain import Chain

GAMMA, EPISODES, LENGTH = 0.95, 1000, 100


def run(plant: Chain, chance_of_right: float, rng: np.random.Generator) -> np.ndarray:
    steps = np.zeros(EPISODES * LENGTH, Layout(1).dtype)
    steps["sequence"] = np.arange(len(steps))
    steps["episode"], steps["step"] = np.divmod(steps["sequence"], LENGTH)
    steps["action"] = rng.random(len(steps)) < chance_of_right
    for step in steps:
        if step["step"] == 0:
            observation = plant.reset(rng)
        step["obs"] = observation
        observation, step["reward"], _ = plant.step(observation, step["action"], rng)
    return steps


def backup(model: FiniteModel, values: np.ndarray) -> np.ndarray:
    q = np.zeros((model.states, model.actions))
    np.add.at(q, (model.state, model.action), model.probability * (model.reward + GAMMA * values[model.next_state]))
    return q


class Inexact(ExactReference):
    """V*, with each state's value off by a normal share."""

    def __init__(self, model: FiniteModel, share: float, rng: np.random.Generator) -> None:
        super().__init__(model, GAMMA, ReferenceCache())
        self.values = self.values * (1 + share * rng.normal(size=model.states))
        self.table = self.values[:, None] - backup(model, self.values)

    def gaps(self, steps: np.ndarray) -> np.ndarray:
        return self.table[steps["obs"][:, 0].astype(int), steps["action"]]


def expected_losses(model: FiniteModel, values: np.ndarray, chance_of_right: float) -> np.ndarray:
    """V(s) - E[G + γ^(T-t)·V(s_T)] for each step of an episode and each state."""
    losses, ahead = np.empty((LENGTH, model.states)), values
    for step in reversed(range(LENGTH)):
        ahead = backup(model, ahead) @ [1 - chance_of_right, chance_of_right]
        losses[step] = values - ahead
    return losses


def main() -> None:
    plant, rng = Chain(), np.random.default_rng(0)
    model = plant.model()
    best = ExactReference(model, GAMMA, ReferenceCache()).values
    print(f"V* runs from {best.min():.1f} to {best.max():.1f}. TCE per episode; an inexact V is a mean over 20 draws.")
    print("right  epsilon  V error     true  measured   ratio")
    for chance_of_right in (0.8, 0.95, 1.0):
        steps = run(plant, chance_of_right, rng)
        losses = expected_losses(model, best, chance_of_right)[steps["step"], steps["obs"][:, 0].astype(int)]
        for epsilon, share in ((0, 0), (1, 0), (2, 0), (0, 0.01), (0, 0.05)):
            true = (losses - epsilon).clip(min=0).sum() / EPISODES
            references = [Inexact(model, share, rng) for _ in range(20 if share else 1)]
            totals = [score(steps, np.zeros(len(steps), bool), each, GAMMA, epsilon, 0).total for each in references]
            measured = np.mean(totals) / EPISODES
            ratio = f"{measured / true:.2f}" if true > 1e-6 else "-"
            print(f"{chance_of_right:5.2f} {epsilon:8} {share:8.0%} {true:8.1f} {measured:9.1f} {ratio:>7}")


if __name__ == "__main__":
    main()
