"""How a policy compares with a log, on the log's own states. That is all that a log can say about it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rtpace.config.header import Header
from rtpace.core.actions import Box, allowed
from rtpace.core.arrays import Flags, Floats, Ints, Records
from rtpace.core.goal.recall import Recall, missed_within_episode
from rtpace.core.policy import Policy, questions
from rtpace.core.snapshot import HeldPolicy, SimulatedDelay, Snapshot

MAX_COMPARED = 50_000
MAX_RECALLED = 1000
"""So many are compared by a policy that looks at the steps before each."""
AGREEING_WITHIN = 0.1
"""Of each dimension's range, for continuous actions."""
_LEVELS = 5
_SLICES = 10
_REGIONS_NAMED = 3


class Excerpt:
    """Steps picked at random, each as likely as any other, in bounded memory. All of them, if they are few."""

    def __init__(self, header: Header) -> None:
        self._layout = header.layout
        self._picked = bytearray()
        self._share = 1.0
        self._rng = np.random.default_rng(header.seed)

    @property
    def records(self) -> Records:
        return self._layout.records(bytes(self._picked))

    def add(self, records: Records) -> None:
        self._picked += records[self._rng.random(len(records)) < self._share].tobytes()
        while (count := len(self._picked) // self._layout.dtype.itemsize) > MAX_COMPARED:
            self._share /= 2
            self._picked = bytearray(self.records[self._rng.random(count) < 0.5].tobytes())


def _questions(policy: Policy, header: Header, records: Records, rows: Ints | None = None) -> Iterator[tuple[Any, ...]]:
    """Ties fall as they would for the first controller of the plant, whose number a logged step has as its boot."""
    steps = records.copy()
    steps["plant"], steps["boot"] = records["boot"], 0
    return questions(policy, header.layout, header.seed, steps, rows)


class Shadow:
    """The exploring policy beside the log. It adopts each snapshot as late as a controller would, and does not act."""

    def __init__(self, header: Header) -> None:
        self.steps = 0
        self.agreed = 0
        self._header = header
        self._recalls: dict[int, Recall | None] = {}
        run = header.config.run
        self._delay: SimulatedDelay[int] = SimulatedDelay(HeldPolicy(header.epoch), run.delay, run.update_every)

    def send(self, snapshot: Snapshot) -> None:
        self._delay.send(snapshot, self.steps - 1)

    def watch(self, records: Records) -> None:
        delay, picked = self._delay, []
        for question in self._with_recall(records):
            delay.adopt_before(delay.horizon(self.steps))
            picked.append(delay.held.policy.decide(*question))
            self.steps += 1
        if picked:
            self.agreed += int(_agree(self._header, np.array(picked), records).sum())

    def _with_recall(self, records: Records) -> Iterator[tuple[Any, ...]]:
        """Each plant's past reaches back before these records, so it is kept here."""
        policy, gaps = self._delay.held.policy, missed_within_episode(records).tolist()
        for step, missed, question in zip(records, gaps, _questions(policy, self._header, records), strict=True):
            if (plant := int(step["boot"])) not in self._recalls:
                self._recalls[plant] = policy.new_recall()
            if (recall := self._recalls[plant]) is None:
                yield question
            else:
                yield recall.before(step["obs"], missed, step["context"]), *question[1:]
                recall.add(step["obs"], missed, step["next_obs"])


def _agree(header: Header, picked: Records, steps: Records) -> Flags:
    if not (box := header.spec.box):
        return np.asarray(picked == steps["action"])
    gaps = np.abs(picked - steps["action_values"]) / np.subtract(box.high, box.low)
    return np.asarray((gaps <= AGREEING_WITHIN).all(axis=1))


def compare(header: Header, learned: Policy, explored: Policy, steps: Records) -> dict[str, Any]:
    """What was learned, on some steps. An action is unknown where it is allowed, and has no data nearby.

    Of continuous actions, only the policy's own can be asked about. A policy that recalls needs unbroken series.
    """
    spec, recalls = header.spec, learned.new_recall() is not None
    # A plan has values for every action, tried there or not.
    tried = explored if type(learned) is not type(explored) and not spec.box else learned
    if recalls:
        steps, asked = _recalled(learned, header, steps)
    else:
        asked = list(_questions(learned, header, steps))
    picked = np.array([learned.decide(*question) for question in asked])
    inputs = np.array([question[0] for question in asked])
    actions = (np.full(len(steps), action, np.int32) for action in range(spec.choice_count))
    unknown = ~np.column_stack([tried.has_data(inputs, own, 1.0) for own in actions])
    if header.layout.mask_bytes:
        unknown &= allowed(steps["mask"], spec.choice_count)
    ignorant = np.asarray(unknown.any(axis=1))
    kinds = (
        _by_level(spec.box, steps["action_values"], picked, ignorant)
        if spec.box
        else ((name, steps["action"] == n, picked == n, unknown[:, n]) for n, name in enumerate(spec.actions))
    )
    return {
        "states_compared": len(steps),
        "agreement": float(_agree(header, picked, steps).mean()),
        **({"agreeing_within": AGREEING_WITHIN} if spec.box else {}),
        "states_with_unknown_action": float(ignorant.mean()),
        **({"unknown_by_state": True} if tried.outlook else {}),
        **({"unknown_by_prediction": True} if recalls else {}),
        "actions": [
            {
                "name": name,
                **{key: float(own.mean()) for key, own in zip(("logged", "picked", "unknown"), flags, strict=True)},
            }
            for name, *flags in kinds
        ],
        "least_known": _least_known(header, steps, ignorant),
    }


def _recalled(policy: Policy, header: Header, samples: Records) -> tuple[Records, list[tuple[Any, ...]]]:
    """Some steps at random, and their questions. An excerpt would not do, as it lacks the steps before them."""
    if samples["boot"].any():
        samples = samples[np.argsort(samples["boot"], kind="stable")]
    rows = np.sort(np.random.default_rng(header.seed).choice(len(samples), min(len(samples), MAX_RECALLED), False))
    return samples[rows], list(_questions(policy, header, samples, rows))


def _by_level(box: Box, logged: Floats, picked: Floats, ignorant: Flags) -> Iterator[tuple[str, Flags, Flags, Flags]]:
    """For a few levels of each dimension: the steps where it was logged, picked, and picked with no data."""
    theirs, ours = box.levels_of(logged, _LEVELS), box.levels_of(picked, _LEVELS)
    for part, name in enumerate(box.names):
        for level, value in enumerate(np.linspace(box.low[part], box.high[part], _LEVELS)):
            is_picked = ours[:, part] == level
            yield f"{name}≈{value:.3g}", theirs[:, part] == level, is_picked, is_picked & ignorant


def _least_known(header: Header, steps: Records, ignorant: Flags) -> list[dict[str, Any]]:
    """Of the tenths of each observation's range, those where ignorance is most above its mean."""
    regions: list[dict[str, Any]] = []
    for name, values in zip(header.spec.own_observations, steps["obs"].T, strict=False):
        edges = np.linspace(values.min(), values.max(), _SLICES + 1)
        slices: Ints = np.searchsorted(edges[1:-1], values, "right")
        counts = np.bincount(slices, minlength=_SLICES)
        excess = np.bincount(slices, ignorant - ignorant.mean(), _SLICES) / np.sqrt(np.maximum(counts, 1))
        worst = int(excess.argmax())
        if excess[worst] > 3 * ignorant.std():  # more than chance would give
            bounds = {"from": float(edges[worst]), "to": float(edges[worst + 1])}
            regions.append({"observation": name, **bounds, "unknown": float(ignorant[slices == worst].mean())})
    return sorted(regions, key=lambda region: -region["unknown"])[:_REGIONS_NAMED]
