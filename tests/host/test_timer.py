import asyncio
import functools
import os
import time

import psutil
import pytest

from rtpace.host.timer import HAS_TIMERFD, Ticker, new_event_loop, spin_ns


def on_each_timer(test):
    """Runs the test with each kind of ticker on the loop that suits it, and checks that nothing stays open."""

    @pytest.mark.parametrize("portable", [True, False] if HAS_TIMERFD else [True])
    def run(portable):
        descriptors = psutil.Process().num_fds()
        with asyncio.Runner(loop_factory=lambda: new_event_loop(portable)) as runner:
            runner.run(asyncio.wait_for(test(functools.partial(Ticker, portable=portable)), 30))
        assert psutil.Process().num_fds() <= descriptors

    return run


async def record(make_ticker, rate_hz, count, delay_s=0.0, work_s=0.0):
    ticks = []

    def on_tick(*tick):
        ticks.append(tick)
        time.sleep(work_s)
        if len(ticks) == count:
            ticker.stop()

    ticker = make_ticker(rate_hz, on_tick)
    ticker.start(delay_s)
    await ticker.finished
    await asyncio.sleep(3 / rate_hz)
    assert len(ticks) == count
    return ticks


def assert_on_grid(ticks, period_ns):
    due_ns = ticks[0][0] - ticks[0][1]
    for now_ns, lateness_ns, missed in ticks:
        assert now_ns - due_ns == lateness_ns >= 0
        assert missed == lateness_ns // period_ns
        due_ns += (missed + 1) * period_ns


@on_each_timer
async def test_two_rates_share_a_loop(make_ticker):
    before_ns = time.monotonic_ns()
    fast, slow = await asyncio.gather(record(make_ticker, 1000, 50), record(make_ticker, 200, 8, delay_s=0.02))
    assert_on_grid(fast, 1_000_000)
    assert_on_grid(slow, 5_000_000)
    assert slow[0][0] >= before_ns + 20_000_000


@on_each_timer
async def test_endless_overruns_are_counted_and_starve_nothing(make_ticker):
    recording = asyncio.create_task(record(make_ticker, 1000, 20, work_s=0.003))
    turns_ns = []
    while not recording.done():
        turns_ns.append(time.monotonic_ns())
        await asyncio.sleep(0)
    ticks = recording.result()
    assert_on_grid(ticks, 1_000_000)
    assert all(missed >= 2 for _, _, missed in ticks[1:])
    assert sum(ticks[0][0] < turn_ns < ticks[-1][0] for turn_ns in turns_ns) >= 19


@on_each_timer
async def test_an_exception_stops_the_ticker_and_surfaces(make_ticker):
    ticks = []

    def fail(*tick):
        ticks.append(tick)
        raise KeyError("mine")

    def stop_and_fail(*tick):
        ticker.stop()
        fail(*tick)

    for on_tick in (fail, stop_and_fail):
        ticker = make_ticker(1000, on_tick)
        ticker.start()
        with pytest.raises(KeyError, match="mine"):
            await ticker.finished
    await asyncio.sleep(0.01)
    assert len(ticks) == 2


@on_each_timer
async def test_no_tick_follows_an_early_stop_or_a_cancel(make_ticker):
    ticks = []
    stopped, cancelled = (make_ticker(1000, lambda *tick: ticks.append(tick)) for _ in range(2))
    stopped.stop()
    stopped.start()
    cancelled.start()
    cancelled.finished.cancel()
    await stopped.finished
    await asyncio.sleep(0.01)
    assert ticks == []


@pytest.mark.slow
@on_each_timer
async def test_a_spinning_ticker_keeps_its_grid_and_shares_the_loop_and_the_gil(make_ticker):
    before_ns = time.monotonic_ns()
    spinning = asyncio.create_task(record(functools.partial(make_ticker, spin_ns=10**6), 10_000, 3000, delay_s=0.01))
    slow, _ = await asyncio.gather(record(make_ticker, 500, 10), asyncio.to_thread(time.sleep, 0.02))
    others_done_ns = time.monotonic_ns()
    fast = await spinning
    assert_on_grid(fast, 100_000)
    assert_on_grid(slow, 2_000_000)
    assert fast[0][0] >= before_ns + 10_000_000
    assert others_done_ns < fast[-1][0]


@pytest.mark.skipif(not HAS_TIMERFD, reason="it needs Linux")
def test_a_spin_leaves_a_processor_for_the_learner():
    processors = os.sched_getaffinity(0)
    assert (spin_ns(1000, False) > 0, spin_ns(10_000, False) > 0) == (False, len(processors) > 1)
    os.sched_setaffinity(0, {min(processors)})
    try:
        assert (spin_ns(10_000, False) > 0, spin_ns(10_000, True) > 0) == (False, True)
    finally:
        os.sched_setaffinity(0, processors)
