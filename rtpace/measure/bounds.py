"""What the papers' theorems require and promise. docs/algorithms.md gives each formula.

Both papers shift rewards to start at 0. Ours are not shifted, so each Rmax or Qmax of theirs is a width here.
"""

import math
from dataclasses import dataclass

BONUS_ROUNDING = 1e-5
"""A bonus copied to six digits still counts as the theorem's."""


@dataclass(frozen=True)
class Problem:
    gamma: float
    reward_width: float
    value_width: float
    target_width: float
    """The width of r + γ·V(s'): the 2016 paper's Q̂max, and the 2013 paper's Q̃max."""
    covering_number: int
    plants: int
    epsilon: float
    """Theorem 8.5's ε_s, the error from finitely many samples."""
    delta: float
    epsilon_c: float
    tolerance: float
    """ε_a."""


@dataclass(frozen=True)
class Condition:
    name: str
    needs: str
    has: str
    holds: bool


@dataclass(frozen=True)
class ConcurrentBounds:
    """Theorem 8.5 of the 2016 paper."""

    samples_per_unit: int
    """The least k that it allows. The bonus and the precondition are those of this k."""
    exploration_bonus: float
    precondition: float
    """It must be below 1."""
    accuracy: float
    """At every step, V^π ≥ V* − accuracy − that step's TCE."""
    tce_order: float
    """The expression inside Õ for steps that are not delay steps. Its constants and logarithms are unknown."""
    tce_per_delay: float
    """Times the longest delay D, this bounds one plant's TCE on delay steps."""


@dataclass(frozen=True)
class CpaceBounds:
    """Theorem 3.16 of the 2013 paper."""

    least_samples_per_unit: int
    most_samples_per_unit: int
    bellman_error: float
    """Each of that paper's ε_s, ε_K and ε_T."""
    accuracy: float
    suboptimal_steps: float
    """At most this many steps have V^π < V* − accuracy."""


def active_counts(k: int) -> int:
    """⌈1 + log₂ k⌉, the size of K_a."""
    return 1 + (k - 1).bit_length()


def exploration_bonus(problem: Problem, k: int) -> float:
    return problem.target_width * math.sqrt(_confidence(problem, k) / 2)


def _confidence(problem: Problem, k: int) -> float:
    return math.log(4 * active_counts(k) * problem.covering_number**2) - math.log(problem.delta)


def _samples_needed(problem: Problem, k: int) -> float:
    """The right side of the theorem's inequality for k, which holds k too."""
    return (problem.target_width / (problem.epsilon * (1 - problem.gamma))) ** 2 / 2 * _confidence(problem, k)


def precondition(problem: Problem, k: int) -> float:
    horizon = math.ceil(math.log(problem.value_width / problem.epsilon) / (1 - problem.gamma))
    confidence = math.log(2 * active_counts(k)) - math.log(problem.delta)
    return 2 * horizon * confidence / ((1 + problem.plants) * problem.covering_number)


def _least_samples_per_unit(problem: Problem) -> int:
    k = 1
    while k < (needed := _samples_needed(problem, k)):  # it never falls as k grows, so no valid k is skipped
        k = math.ceil(needed)
    return k


def concurrent_bounds(problem: Problem, k_in_use: int = 1) -> ConcurrentBounds:
    """A `k_in_use` above the least one raises the cost of delay."""
    k = _least_samples_per_unit(problem)
    horizon = 1 / (1 - problem.gamma)
    span = problem.target_width * horizon
    return ConcurrentBounds(
        samples_per_unit=k,
        exploration_bonus=exploration_bonus(problem, k),
        precondition=precondition(problem, k),
        accuracy=(4 * problem.epsilon_c + 2 * problem.tolerance) * horizon + 3 * problem.epsilon,
        tce_order=(span / problem.epsilon + problem.plants) * problem.covering_number * span,
        tce_per_delay=problem.value_width * active_counts(max(k, k_in_use)) * problem.covering_number,
    )


def concurrent_conditions(problem: Problem, k: int, bonus: float) -> list[Condition]:
    """Whether the theorem covers a learner with these settings."""
    needed, wanted, ratio = _samples_needed(problem, k), exploration_bonus(problem, k), precondition(problem, k)
    least = max(math.ceil(needed), _least_samples_per_unit(problem))
    same_bonus = math.isclose(bonus, wanted, rel_tol=BONUS_ROUNDING)
    return [
        Condition("samples_per_unit", f"at least {least:,}", f"{k:,}", k >= needed),
        Condition("exploration_bonus", f"{wanted:.6g} at k = {k:,}", f"{bonus:.6g}", same_bonus),
        Condition("precondition", "below 1", f"{ratio:.3g}", ratio < 1),
        Condition("covering_number", "at least 2", f"{problem.covering_number:,}", problem.covering_number >= 2),
    ]


def cpace_bounds(problem: Problem, known_distance: float, k_in_use: int = 1) -> CpaceBounds:
    """`known_distance` is ε_d. The three free errors are set so that they add up to 3ε, as in Theorem 8.5.

    A `k_in_use` above the least one raises the count of suboptimal steps.
    """
    error = problem.epsilon * (1 - problem.gamma) / 2
    most = 2 * problem.covering_number / problem.delta
    least = math.ceil((problem.target_width / error) ** 2 * math.log(most))
    # The paper solves exactly and knows the Lipschitz constant. Its Theorem 3.12 and footnote 8 price the rest.
    bellman_errors = 6 * error + known_distance + 2 * problem.epsilon_c + 2 * problem.tolerance
    rewards = max(problem.reward_width, (1 - problem.gamma) * problem.value_width)  # the paper takes this for granted
    trials = max(least, k_in_use) * problem.covering_number + math.log(2 / problem.delta)
    return CpaceBounds(
        least_samples_per_unit=least,
        most_samples_per_unit=math.floor(most),
        bellman_error=error,
        accuracy=bellman_errors / (1 - problem.gamma),
        suboptimal_steps=2 * problem.value_width / error * math.log(rewards / error) * trials,
    )


def cpace_conditions(problem: Problem, k: int, delayed: bool) -> list[Condition]:
    bounds = cpace_bounds(problem, 0.0)
    least, most = bounds.least_samples_per_unit, bounds.most_samples_per_unit
    return [
        Condition("samples_per_unit", f"at least {least:,}", f"{k:,}", k >= least),
        Condition("precondition", f"k at most {most:,}", f"{k:,}", k <= most),
        Condition("plants", "1", f"{problem.plants:,}", problem.plants == 1),
        Condition("delay", "none (--virtual, --delay 0)", "possible" if delayed else "none", not delayed),
    ]


def suboptimal_steps(tce: float, threshold: float) -> float:
    """Lemma 3.2: at most this many steps fall short by `threshold` more than the ε that the TCE allows."""
    return tce / threshold
