"""Limit crossings amid bad readings, exceptions, lost messages, kills, takeovers and orders."""

import ast
import inspect
import os
import sys
import textwrap
from collections import Counter

import pytest
from support.safety_world import World

from rtpace.core.safety import Arbiter
from rtpace.runtime.plants.holds import Holds

pytestmark = pytest.mark.slow

SEEDS = int(os.environ.get("RTPACE_SEEDS", "1000"))


def source_of(method):
    return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(method))))


PRECEDENCE = [
    f"if {ast.unparse(node.test)}:"
    for node in ast.parse(source_of(Arbiter.rule)).body[0].body
    if isinstance(node, ast.If)
]
REMOVALS = [
    *((Arbiter, "rule", row, "if False:") for row in PRECEDENCE),
    (Arbiter, "rule", "judged.is_near or", ""),
    (Arbiter, "rule", "or when", ""),
    (Arbiter, "rule", "self.paused or ", ""),
    (Arbiter, "rule", "has_policy and has_data", "has_policy"),
    (Arbiter, "rule", "has_policy and has_data", "has_data"),
    (Arbiter, "rule", " or self.may_be_latched", ""),
    (Arbiter, "rule", "self.latched or ", ""),
    (Arbiter, "judge", "if limit.is_hit(values) or", "if (limit.is_hit(values) and limit.source not in unusable) or"),
    (Arbiter, "judge", "limit in before and", "False and"),
    (Arbiter, "judge", "limit in blind or ", ""),
    (Arbiter, "judge", "or self._acts_on_fault(limit, blind)", ""),
    (Arbiter, "_acts_on_fault", "self._trips.index(other) > self._trips.index(limit)", "other is not limit"),
    (Arbiter, "_acts_on_fault", "not blind and", ""),
    (Arbiter, "_acts_on_fault", "and (not self.latched)", ""),
    (Arbiter, "judge", "if limit.latches", "if False"),
    (Arbiter, "judge", "acting[0]", "acting[-1]"),
    (Arbiter, "judge", "is_near or safety.has_when", "is_near"),
    (Arbiter, "judge", "is_near or safety.has_when", "safety.has_when"),
    (Arbiter, "judge", " or bool(blind)", ""),
    (Arbiter, "judge_late", "limit.latches and", "False and"),
    (Arbiter, "action", "ground is Ground.LIMIT", "False"),
    (Holds, "merged", ", *other.causes.items()", ""),
    (Holds, "merged", "*self.causes.items(), ", ""),
    (Holds, "merged", "*self.ended.items(), ", ""),
]


def test_no_wrong_action_in_any_seed():
    rows, events = Counter(), Counter()
    for seed in range(SEEDS):
        world = World(seed).run()
        rows += world.rows
        events += world.events
    assert len(rows) == 17 and min(rows.values()) > SEEDS / 10, rows
    assert len(events) == 8 and min(events.values()) > SEEDS, events


@pytest.mark.parametrize(
    ("owner", "name", "rule", "without"), REMOVALS, ids=lambda part: getattr(part, "__name__", part)
)
def test_it_fails_without_any_one_rule(owner, name, rule, without, monkeypatch):
    source, made = source_of(getattr(owner, name)), {}
    assert source.count(rule) == 1
    exec(source.replace(rule, without), vars(sys.modules[owner.__module__]), made)
    monkeypatch.setattr(owner, name, made[name])
    with pytest.raises(AssertionError, match="calls for"):
        for seed in range(1000):
            World(seed).run()
