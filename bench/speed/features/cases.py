"""What is timed. A command is `rtpace` or a function in calls.py, and runs beside a copy of files/ and the presets."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    command: str
    sizes: tuple[int, ...] = ()
    """For {n}: steps, rows or episodes. By default, those of the case before."""
    after: str = ""
    """The case before, whose files it needs. That one gets the same size."""
    each: str = ""
    """The function times itself, and gives the cost of one of these. Otherwise the whole process is timed."""
    daemons: tuple[str, ...] = ()
    is_input: bool = False
    """It has no row."""


BATCHED = "--virtual --update-every 100 --steps {n} --out run"
AT_ONCE = "--virtual --steps {n} --out run"
MODEL = f"--algorithm model {BATCHED} --no-tce"
STEPS = (1000, 100_000)
ROWS = (1000, 100_000)
TANK_LOG = "--plant tank.toml --out replayed"
DAEMONS = tuple(f"rtpace {role} pendulum.toml --broker {{broker}} --out {role}" for role in ("learner", "controller"))
DEVICE = ("rtpace device pendulum.toml --safe-action none --rate 100 --topic rtpace/rig --broker {broker}",)

CASES = {
    # What a user meets first, or waits for longest.
    "main-help": Case("rtpace --help"),
    "main-status": Case("rtpace status pendulum.toml --broker {broker}", daemons=DAEMONS),
    "main-pendulum": Case(f"rtpace run pendulum.toml {BATCHED} --no-tce", (1_000_000,)),
    "main-hiv-delay-0": Case(f"rtpace run hiv.toml {AT_ONCE} --delay 0 --no-tce", (10_000,)),
    "main-hiv-tce": Case(f"rtpace run hiv.toml {AT_ONCE}", (100,)),
    "hiv": Case(f"rtpace run hiv.toml {BATCHED} --no-tce", (80_000,), is_input=True),
    "main-score": Case("rtpace score run", after="hiv"),
    "hiv-policy": Case("rtpace freeze run policy.npz", after="hiv", is_input=True),
    "main-decide": Case("decide", after="hiv-policy", each="call"),
    # Runs.
    "run": Case(f"rtpace run pendulum.toml {BATCHED} --no-tce", STEPS),
    "run-finite": Case(f"rtpace run chain.toml {AT_ONCE}", (1000, 30_000)),
    "run-cpace": Case(f"rtpace run pendulum.toml --algorithm cpace {BATCHED} --no-tce", (1000, 20_000)),
    "run-plants": Case(f"rtpace run pendulum.toml --plants 64 {BATCHED} --no-tce", (20, 500)),
    "run-class": Case(f"rtpace run tank.toml {BATCHED} --no-tce", (1000, 50_000)),
    "run-gym": Case(f"rtpace run gym:CartPole-v1 --algorithm concurrent {BATCHED} --no-tce", (300, 5000)),
    "run-model": Case(f"rtpace run gym:Pendulum-v1 {MODEL}", (100, 400)),
    "run-goal": Case(f"rtpace run thermal {AT_ONCE}", (100, 900)),
    "run-python": Case("run_plant {n}", (1000, 50_000)),
    "run-real-time": Case("rtpace run pendulum.toml --steps {n} --out run --no-tce", (100, 2000)),
    "run-device": Case("rtpace run rig.toml --broker {broker} --steps {n} --out run --no-tce", (200,), daemons=DEVICE),
    "stock-tick": Case("stock_ticks {n}", (300,), each="tick"),
    "study": Case("rtpace study chain.toml --delay 0,10 --steps 200 --jobs 1 --out study --seeds {n}", (1, 15)),
    "bounds": Case("rtpace bounds chain.toml"),
    # A run's folder. `score` leaves the reference in the cache.
    "score": Case("rtpace score run", after="run"),
    "report": Case("rtpace report run", after="score"),
    "report-goal": Case("rtpace report run", after="run-goal"),
    "verify": Case("rtpace replay run --verify", after="run"),
    "verify-goal": Case("rtpace replay run --verify", after="run-goal"),
    "salvage": Case("rtpace salvage run --out saved", after="run"),
    "export-csv": Case("rtpace export run steps.csv", after="run"),
    "export-parquet": Case("rtpace export run steps.parquet", after="run"),
    "export-npz": Case("rtpace export run steps.npz", after="run"),
    "export-mcap": Case("rtpace export run steps.mcap", after="run"),
    "export-python": Case("load_run", after="run"),
    # Policies.
    "evaluate": Case("rtpace evaluate run", after="run"),
    "freeze": Case("rtpace freeze run policy.npz", after="run"),
    "freeze-c": Case("rtpace freeze run policy.c", after="run"),
    "load-policy": Case("load_policy", (1000,), after="freeze"),
    "decide": Case("decide", after="freeze", each="call"),
    "decide-c": Case("decide_in_c", after="freeze-c", each="call"),
    "serve": Case("serve", after="freeze", each="line"),
    "freeze-model": Case("rtpace freeze run policy.npz", (400,), after="run-model"),
    "decide-model": Case("decide", after="freeze-model", each="call"),
    "freeze-goal": Case("rtpace freeze run policy.npz", (900,), after="run-goal"),
    "decide-goal": Case("decide", after="freeze-goal", each="call"),
    # Logs.
    "replay-run": Case("rtpace replay run --out replayed", after="run"),
    "replay-csv": Case("rtpace replay steps.csv --plant pendulum.toml --out replayed", after="export-csv"),
    "replay-parquet": Case("rtpace replay steps.parquet --plant pendulum.toml --out replayed", after="export-parquet"),
    "replay-npz": Case("rtpace replay steps.npz --plant pendulum.toml --out replayed", after="export-npz"),
    "logs": Case("write_logs {n}", ROWS, is_input=True),
    "replay-dry-run": Case("rtpace replay series.csv --plant tank.toml --dry-run", after="logs"),
    "replay-series": Case(f"rtpace replay series.csv {TANK_LOG}", after="logs"),
    "replay-json": Case(f"rtpace replay series.jsonl {TANK_LOG}", after="logs"),
    "replay-events": Case(f"rtpace replay events.csv {TANK_LOG}", after="logs"),
    "replay-loop": Case("rtpace replay loop.csv --reading Temp --output Heater --out replayed", after="logs"),
}
