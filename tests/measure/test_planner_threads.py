import functools
import itertools
import os
import signal
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.plant_runs import MemoryStore

from rtpace.config.setup import prepare
from rtpace.core.errors import InputError
from rtpace.core.models import thread_safe
from rtpace.journal import scoring
from rtpace.measure.references import reference_for
from rtpace.measure.references.planner import plan_length
from rtpace.runtime.main_job import run_setup
from rtpace.sim.hiv import START, SUMMARY_AXES, Hiv

AXES = [replace(axis, cells=3) for axis in SUMMARY_AXES]
MODEL = replace(Hiv().model(), axes=AXES)
STATES = START * np.random.default_rng(0).uniform(0.5, 2, (131, 6))


def ignore(_):
    pass


def noting(callers, function):
    @functools.wraps(function)
    def noted(*arguments):
        callers.add(threading.current_thread())
        return function(*arguments)

    return noted


def test_values_have_the_same_bits_on_any_number_of_threads():
    expected = reference_for(MODEL, 0.5, alone := MemoryStore()).plan(STATES)[0]
    for threads in (1, 2, 3, 64):
        callers, shown, store = set(), [], MemoryStore()
        model = replace(MODEL, advance=thread_safe(noting(callers, MODEL.advance)))
        planner = reference_for(model, 0.5, store, threads)
        callers.clear()
        assert planner.values(STATES, shown.append).tobytes() == expected.tobytes()
        np.testing.assert_equal(dict(store), dict(alone))
        assert (threading.current_thread() in callers) == (threads == 1)
        assert len(callers) <= threads
        assert 0 == shown[0] < shown[-1] < 1


@pytest.mark.parametrize("name", ["advance", "summarise", "expand"])
def test_a_users_function_stays_on_the_callers_thread_even_if_it_wraps_ours(name):
    assert MODEL.is_thread_safe
    model = replace(MODEL, **{name: noting(callers := set(), getattr(MODEL, name))})
    reference_for(model, 0.1, MemoryStore(), 4).values(STATES, ignore)
    assert callers == {threading.current_thread()}


def test_so_does_a_users_stand_in_for_the_dynamics():
    plant = Hiv()
    plant.dynamics = SimpleNamespace(advance=plant.dynamics.advance)
    assert not plant.model().is_thread_safe


def planner_that(mishap, gamma):
    """The mishap comes on the 20th step of any search. Also gives the count of those steps."""
    calls, is_solved = itertools.count(1), False

    @thread_safe
    def advance(states, actions):
        if is_solved and next(calls) == 20:
            mishap(states)
        return MODEL.advance(states, actions)

    planner, is_solved = reference_for(replace(MODEL, advance=advance), gamma, MemoryStore(), 2), True
    return planner, calls


def test_ctrl_c_abandons_the_searches_and_leaves_no_thread():
    before = set(threading.enumerate())
    planner, calls = planner_that(lambda _: os.kill(os.getpid(), signal.SIGINT), 0.995)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            planner.values(STATES, ignore)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert next(calls) < plan_length(0.995)
    assert set(threading.enumerate()) <= before


def test_a_fault_in_one_thread_reaches_the_caller():
    def fault(_):
        raise InputError("no such patient")

    with pytest.raises(InputError, match="no such patient"):
        planner_that(fault, 0.6)[0].values(STATES, ignore)


def test_a_run_of_a_study_keeps_to_one_thread_and_scores_the_same(tmp_path, monkeypatch):
    callers, results = set(), []
    model = replace(MODEL, advance=thread_safe(noting(callers, MODEL.advance)))
    monkeypatch.setattr(Hiv, "model", lambda _: model)
    monkeypatch.setattr(scoring, "usable_processors", lambda: 3)
    settings = {"run.virtual": True, "run.steps": 100, "run.seed": 0, "learner.gamma": 0.5}
    for name, yardstick in (("study", scoring.Yardstick(0.5)), ("alone", None)):
        summary = run_setup(prepare("hiv", settings), tmp_path / name, ignore, yardstick=yardstick).summary
        results.append((summary["tce"], len(callers) > 1))
    assert results == [(results[0][0], False), (results[0][0], True)]
    assert results[0][0]["total"] > 0
