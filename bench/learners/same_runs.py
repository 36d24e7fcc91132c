"""Shows that this rtpace and the executable OTHER make the same virtual runs, bit for bit. Exits with 1 if not.

It knows rtpace only by its command line and its files, so OTHER can be any version.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from support.journals import as_tables

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
ALGORITHMS = ("concurrent", "cpace", "random", "epsilon-greedy", "discretised")
PRESETS = {
    "chain": "--steps 1500",
    "hiv": "--steps 1000 --no-tce",
    "pendulum": "--steps 1500 --no-tce",
    "patients": "--steps 400 --no-tce",
    "pendulums": "--steps 300 --no-tce",
}
HEATER = "run {examples}/lagged_heater.toml --algorithm concurrent --virtual --steps 2400 --update-every 50"
GYM = "run gym:Pendulum-v1 --algorithm concurrent --virtual --steps 2400 --update-every 50 --no-tce"
SOURCE = "run pendulum --virtual --steps 900 --seed 7 --no-tce"
"""Made as the folder `source`, for the runs that name it."""

RUNS = {
    f"{preset}-{algorithm}": f"run {preset} --virtual --algorithm {algorithm} {budget}"
    for preset, budget in PRESETS.items()
    for algorithm in ALGORITHMS
} | {
    "automatic-heater": HEATER,
    "automatic-heater-planned": f"{HEATER} --explore-steps 1500 --no-tce",
    "automatic-gym": GYM,
    "automatic-gym-planned": f"{GYM} --explore-steps 1500",
    "finite-gym": "run gym:Taxi-v4 --virtual --steps 1500 --no-tce",
    "exploiting": "run pendulum --virtual --steps 1500 --explore-steps 900 --set learner.pessimism=0.5 --no-tce",
    "delay": "run pendulum --virtual --steps 1500 --delay 40",
    "update-every": "run hiv --virtual --steps 400 --update-every 70",
    "learners": "run chain --virtual --steps 600 --plants 4 --set run.learners=2 --delay 9",
    "prior": "run pendulum --virtual --steps 900 --prior source --no-tce",
    "replay": "replay source --delay 25",
}
TABLES = {
    "steps": "SELECT * FROM steps ORDER BY plant, boot, sequence",
    "intake": "SELECT learner, group_concat(hex(samples), '') AS samples FROM intake GROUP BY learner",
    "snapshots": "SELECT learner, number, processed, work, converged, units, refused, digest, rule IS NULL AS goes_on "
    "FROM snapshots ORDER BY learner, number",
}
UNCOMPARED_COLUMNS = re.compile(r"checksum|.*_ns")


def has_policy_compared(name: str) -> bool:
    """Starting a command costs more than these runs do, so the variants of a preset leave their policy out."""
    return not name.startswith(("hiv-", "patients-", "pendulums-")) or name.endswith("-concurrent")


def output_of(program: list[str], folder: Path, command: str) -> str:
    arguments = [word.format(examples=EXAMPLES) for word in command.split()]
    environment = os.environ | {"RTPACE_CACHE_DIR": str(folder / "cache"), "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run([*program, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise click.ClickException(f"`{' '.join(result.args)}` failed:\n{result.stderr}")
    return result.stdout


def columns_of(run: Path, query: str) -> dict[str, list[Any]]:
    with as_tables(run) as database:
        rows = database.execute(query)
        names = [column[0] for column in rows.description]
        columns = zip(names, zip(*rows, strict=True), strict=True)  # an empty table is an error
        return {name: list(values) for name, values in columns if not UNCOMPARED_COLUMNS.fullmatch(name)}


def outcome(program: list[str], folder: Path, name: str) -> dict[str, Any]:
    """All that is compared of one run."""
    if "source" in RUNS[name].split() and not (folder / "source").exists():
        output_of(program, folder, f"{SOURCE} --out source")
    output_of(program, folder, f"{RUNS[name]} --out {name}")
    found: dict[str, Any] = {table: columns_of(folder / name, sql) for table, sql in TABLES.items()}
    found["summary"] = json.loads((folder / name / "summary.json").read_text())
    found["metric.toml"] = [line for path in folder.glob(f"{name}/metric.toml") for line in lines_of(path)]
    if has_policy_compared(name):
        found["evaluate"] = json.loads(output_of(program, folder, f"evaluate {name} --episodes 3 --json"))
        output_of(program, folder, f"freeze {name} {name}/policy.c")
        found["C"] = lines_of(folder / name / "policy.c")
    return found


def lines_of(path: Path) -> list[str]:
    return path.read_text().splitlines()


def differences(ours: Any, theirs: Any, place: str = "") -> Iterator[str]:
    """Each field that differs, and the first place at which a list does."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            yield from differences(ours.get(key, "absent"), theirs.get(key, "absent"), f"{place}.{key}".lstrip("."))
    elif isinstance(ours, list) and isinstance(theirs, list):
        if len(ours) != len(theirs):
            yield f"{place}: {len(ours)} items here, {len(theirs)} there"
        for index, pair in enumerate(zip(ours, theirs, strict=False)):
            if pair[0] != pair[1]:
                yield from differences(*pair, f"{place}[{index}]")
                break
    elif ours != theirs:
        yield f"{place}: {ours!r:.100} here, {theirs!r:.100} there"


@click.command(help=__doc__)
@click.argument("other", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--cache", type=click.Path(file_okay=False, path_type=Path), help="Keep OTHER's results in this folder.")
@click.option("--only", default="", metavar="PATTERN", help="Only the runs whose names match.")
def main(other: Path, cache: Path | None, only: str) -> None:
    names, differing = [name for name in RUNS if re.search(only, name)], 0
    if not names:
        raise click.UsageError(f"--only matches none of {', '.join(RUNS)}")
    with tempfile.TemporaryDirectory() as here, tempfile.TemporaryDirectory() as there:
        cache = cache or Path(there)
        cache.mkdir(parents=True, exist_ok=True)
        for name in names:
            kept, made_by = cache / f"{name}.json", [str(other.absolute()), RUNS[name]]
            if not kept.exists() or json.loads(kept.read_text())[0] != made_by:
                kept.write_text(json.dumps([made_by, outcome(made_by[:1], Path(there), name)]))
            ours = outcome([sys.executable, "-m", "rtpace"], Path(here), name)
            found = list(differences(ours, json.loads(kept.read_text())[1]))
            sizes = f"{len(ours['steps']['action']):,} steps, {len(ours['snapshots']['digest']):,} snapshots"
            print(f"{name}: {'DIFFERENT' if found else 'same'} ({sizes})", *found, sep="\n    ", flush=True)
            differing += bool(found)
    print(f"{len(names) - differing} of {len(names)} runs are the same.")
    sys.exit(1 if differing else 0)


if __name__ == "__main__":
    main()
