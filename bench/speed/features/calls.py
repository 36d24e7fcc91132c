"""The cases that are not commands. Any install runs this as a script, in a case's folder: calls.py FUNCTION [SIZE]"""

import ctypes
import itertools
import json
import random
import runpy
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

import rtpace

STATES = 10_000
C_LOOP = """#include "policy.c"
void decide_all(const double *states, int count, int width, int *actions) {
    for (; count--; states += width) *actions++ = policy_decide(states, 0);
}
"""


class Stopwatch:
    def __init__(self) -> None:
        self._wall_s = self._cpu_s = 0.0

    def time(self, work: Callable[..., object], *arguments: object) -> "Stopwatch":
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        work(*arguments)
        self._cpu_s += time.process_time() - cpu_s
        self._wall_s += time.perf_counter() - wall_s
        return self

    def report(self, count: int, others_cpu_s: float = 0.0) -> None:
        print(json.dumps({"wall_s": self._wall_s / count, "cpu_s": (self._cpu_s + others_cpu_s) / count}))


def _states() -> np.ndarray:
    """From all through the run, in order, and each a little off the visited one. A goal adds to the plant's own."""
    run, policy = rtpace.load_run("run"), Path("policy.npz")
    memory = getattr(rtpace.load_policy(policy), "memory", None) if policy.exists() else None
    names = rtpace.load_policy(policy).description.spec.own_observations if memory else run.observations
    visited = np.column_stack([run.steps[f"obs_{index}"] for index in range(len(names))])
    states = visited[np.arange(STATES) * len(visited) // STATES]
    return states * np.random.default_rng(0).uniform(0.999, 1.001, states.shape)


def decide() -> None:
    policy, states = rtpace.load_policy("policy.npz"), _states().tolist()
    Stopwatch().time(list, map(policy.decide, states)).report(STATES)


def decide_in_c() -> None:
    Path("loop.c").write_text(C_LOOP)
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "loop.c", "-o", "loop.so", "-lm"], check=True)
    decide_all, states, actions = ctypes.CDLL("./loop.so").decide_all, _states(), np.empty(STATES, np.intc)
    Stopwatch().time(decide_all, states.ctypes, *states.shape, actions.ctypes).report(STATES)


def serve() -> None:
    """A line is sent once the one before is answered. The processor time is that of both ends."""
    import psutil

    lines, pipes = [f"{state}\n".encode() for state in _states().tolist()], {"stdin": -1, "stdout": -1}
    with subprocess.Popen([sys.executable, "-P", "-m", "rtpace", "serve", "policy.npz"], **pipes) as server:

        def ask(line: bytes) -> None:
            server.stdin.write(line)
            server.stdin.flush()
            assert b'"name"' in server.stdout.readline()

        ask(lines[0])
        before_s = sum((process := psutil.Process(server.pid)).cpu_times())
        Stopwatch().time(list, map(ask, lines)).report(STATES, sum(process.cpu_times()) - before_s)


def load_run() -> None:
    rtpace.load_run("run")


def load_policy() -> None:
    rtpace.load_policy("policy.npz")


def run_plant(steps: int) -> None:
    settings = {"run": {"virtual": True, "update_every": 100, "steps": steps}, "tce.enabled": False}
    settings |= {"metric": {"radius": 0.02, "lipschitz": 5.0}, "learner.samples_per_unit": 16}
    rtpace.run_plant(runpy.run_path("tank.py")["Tank"], out="run", settings=settings)


def stock_ticks(ticks: int) -> None:
    """The controller's share of a period with a plug and a thermometer. The policy's decision is not in it."""
    sys.path.append(str(Path(__file__).parents[3] / "tests"))
    from support.stock_world import PERIOD_S, World

    world, watch = World(), Stopwatch()
    poll, on_message, wishes = world.devices.poll, world._on_message, itertools.cycle([0, 1, 1])
    world.wish = lambda: next(wishes)
    world.devices.poll = lambda now_ns: watch.time(poll, now_ns)
    world._on_message = lambda *message: watch.time(on_message, *message)
    assert len(world.run(ticks * PERIOD_S).samples) > 0.9 * ticks
    watch.report(ticks)


def write_logs(rows: int) -> None:
    """The tank under random actions, in three shapes, and a heater under a PI whose set point moves."""
    tank, rng, dice = runpy.run_path("tank.py")["Tank"](), np.random.default_rng(0), random.Random(0)
    level, celsius, integral = 0.5, 20.0, 0.0
    names = ("series.csv", "series.jsonl", "events.csv", "loop.csv")
    series, objects, events, loop = files = [Path(name).open("w") for name in names]  # noqa: SIM115
    series.write("time,level,action,reward\n")
    events.write("entity_id,state,last_changed\n")
    loop.write("Time;Temp;Set point;Heater\n")
    for row in range(rows):
        when, action = datetime.fromtimestamp(1.8e9 + row, UTC), dice.randrange(2)
        (reached,), reward, _ = tank.step([level], action, rng)
        cells = {"time": when.isoformat(), "level": level, "action": tank.actions[action], "reward": reward}
        series.write(",".join(map(str, cells.values())) + "\n")
        objects.write(json.dumps(cells) + "\n")
        if row < rows // 3:
            events.writelines(f"{name},{cells[name]},{cells['time']}\n" for name in ("level", "action", "reward"))
        error = (wanted := (40, 50, 35, 45)[row // 200 % 4]) - (read := celsius + dice.gauss(0, 0.05))
        power = min(max(5 * error + (integral := min(max(integral + 0.2 * error, 0), 100)), 0), 100)
        loop.write(f"{when:%d.%m.%Y %H:%M:%S};" + f"{read:.2f};{wanted};{power:.1f}\n".replace(".", ","))
        level, celsius = reached, celsius + (20 + 0.6 * power - celsius) / 30
    for file in files:
        file.close()


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
