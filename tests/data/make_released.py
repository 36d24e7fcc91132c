"""Makes released.tar.xz: what a user of rtpace 0.1.0 has stored, and in recorded.json what 0.1.0 says of it.

    python tests/data/make_released.py RTPACE

RTPACE is the executable of commit cdb75e5. It needs mosquitto. The real-time runs differ each time.
"""

import contextlib
import hashlib
import json
import lzma
import os
import random
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import time
from pathlib import Path

ARCHIVE = Path(__file__).resolve().with_name("released.tar.xz")
FOLDER = Path("/tmp/rtpace-0.1.0")
"""Journals name the folder that they were made in, so it says nothing of who made them."""

PENDULUM = """plant = { class = "rtpace.sim.pendulum:Pendulum", episode_steps = 50 }
run.rate_hz = 200
tce.reference = "learned"
"""
METRIC = """learner = { samples_per_unit = 2, tolerance = 0.01 }
metric = { weights = [1, 0.25], periods = [6.283185307179586, 0], radius = 0.3, lipschitz = 1 }
"""
FILES = {
    "by-hand.toml": PENDULUM + METRIC,
    "automatic.toml": PENDULUM,
    "guarded.toml": PENDULUM
    + METRIC
    + 'fallback = { action = "none", limits.angular_speed = { low = -5, high = 5, margin = 1 } }\n',
    "glitch.toml": PENDULUM.replace("rtpace.sim.pendulum:Pendulum", "glitch.py:Glitch"),
    "glitch.py": """import numpy as np

from rtpace.sim.pendulum import Pendulum


class Glitch(Pendulum):
    steps, truth = 0, None

    def step(self, observation, action, rng):
        self.steps += 1
        self.truth, *rest = super().step(np.array(self.truth) if self.steps == 21 else observation, action, rng)
        return [self.truth[0], 65535.0] if self.steps == 20 else self.truth, *rest
""",
    "rig.toml": """run.rate_hz = 50
plant = { reward_range = [0.0, 1.0], episode_steps = 300 }
"""
    + METRIC
    + """
[device]
observations = ["angle", "angular_speed"]
actions = ["left", "none", "right"]
safe_action = "none"
apply = "now"
resets = true
limits.too_fast = { of = "angular_speed", below = -6, above = 6, action = "none", rearm = false }
""",
}
RUNS = {
    "virtual": "chain --virtual --steps 200 --plants 2 --set run.learners=2 --delay 5",
    "virtual-cpace": "by-hand.toml --virtual --steps 150 --algorithm cpace --update-every 10",
    "virtual-baseline": "by-hand.toml --virtual --steps 150 --algorithm discretised",
    "virtual-automatic": "automatic.toml --virtual --steps 300 --update-every 20",
    "virtual-planned": "automatic.toml --virtual --steps 400 --update-every 20 --explore-steps 300",
    "live": "chain --steps 200 --plants 2 --rate 200",
    "live-cpace": "by-hand.toml --steps 150 --algorithm cpace",
    "live-baseline": "chain --steps 200 --rate 200 --algorithm epsilon-greedy",
    "live-guarded": "guarded.toml --steps 150 --prior virtual-cpace",
    "live-automatic": "automatic.toml --steps 50 --prior virtual-automatic",
    "live-planned": "automatic.toml --steps 250 --explore-steps 100 --prior virtual-automatic",
    "live-glitch": "glitch.toml --steps 300",
}
STUDY = "study by-hand.toml --update-every 1,20 --steps 100 --seeds 2 --jobs 1 --out study"
_RANDOM = random.Random(0)
OBSERVATIONS = {
    "pendulum": [[round(_RANDOM.uniform(-3.1, 3.1), 2), round(_RANDOM.uniform(-7, 7), 2)] for _ in range(200)],
    "chain": [[state] for state in range(5)],
}


def rtpace(command, text=None):
    return subprocess.run(
        [sys.argv[1], *command.split()], input=text, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


def daemon(command):
    return running(sys.argv[1], *command.split())


def query(folder, statement):
    with contextlib.closing(sqlite3.connect(f"file:{folder}/journal.sqlite?mode=ro", uri=True)) as journal:
        return journal.execute(statement).fetchone()[0]


def wait_for_status(plant, word):
    for _ in range(60):
        with contextlib.suppress(subprocess.CalledProcessError):
            if word in rtpace(f"status {plant}"):
                return
        time.sleep(0.5)
    sys.exit(f"{plant} never said {word!r}")


def record_run(name, plant):
    """`plant` names the file, since rtpace loads no code that only a journal names."""
    rtpace(f"export {name} steps.csv")
    rtpace(f"freeze {name} {name}.npz")
    observations = OBSERVATIONS["chain" if plant == "chain" else "pendulum"]
    answers = rtpace(f"serve {name}.npz", "".join(f"{row}\n" for row in observations)).splitlines()
    return {
        "plant": plant,
        "export_sha256": hashlib.sha256(Path("steps.csv").read_bytes()).hexdigest(),
        "returns": json.loads(rtpace(f"evaluate {name} --episodes 3 --json"))["plants"][0]["episode_returns"],
        "observations": observations,
        "decisions": [json.loads(answer)["action"] for answer in answers],
    }


def record_daemons(name, plant, exploits):
    """The learner ends first, so the controller's last steps are in its spool."""
    controller = f"controller {plant} --out {name}-controller"
    with daemon(f"learner {plant} --out {name}-learner --prior virtual-automatic"):
        wait_for_status(plant, "learner")
        rtpace(f"{controller} --steps 300")
        if exploits:
            rtpace(f"exploit {plant}")
        rtpace(f"{controller} --steps 50 --rate 50")
    rtpace(f"{controller} --steps 50")
    last_snapshot = query(f"{name}-controller", "SELECT snapshot FROM steps ORDER BY boot DESC, sequence DESC")
    return {"plant": plant, "delivered": 350, "spooled": 50, "snapshot": last_snapshot}


def record_latch():
    with (
        daemon("device pendulum --safe-action none --rate 50 --topic rtpace/rig"),
        daemon("learner rig.toml --out rig-learner"),
        daemon("controller rig.toml --out rig-controller"),
    ):
        wait_for_status("rig.toml", "too_fast")
    return {"steps": query("rig-controller", "SELECT count(*) FROM steps")}


def record_all():
    for name, text in FILES.items():
        Path(name).write_text(text)
    for name, options in RUNS.items():
        rtpace(f"run {options} --out {name}")
    rtpace("run --resume live --steps 300")
    rtpace(STUDY)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    os.environ["RTPACE_BROKER"] = f"mqtt://127.0.0.1:{port}"
    with running("mosquitto", "-p", port):
        daemons = {
            "exploring": record_daemons("exploring", "by-hand.toml", exploits=False),
            "exploiting": record_daemons("exploiting", "automatic.toml", exploits=True),
        }
        latch = record_latch()
    plants = {name: options.split()[0] for name, options in RUNS.items()}
    plants |= {f"{name}-learner": facts["plant"] for name, facts in daemons.items()}
    runs = {name: record_run(name, plant) for name, plant in plants.items()}
    return {"runs": runs, "daemons": daemons, "latch": latch, "study": STUDY}


def main():
    FOLDER.mkdir()
    os.chdir(FOLDER)
    os.environ |= {"RTPACE_CACHE_DIR": str(FOLDER / ".cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    Path("recorded.json").write_text(json.dumps(record_all()))
    Path("steps.csv").unlink()
    shutil.rmtree(".cache")
    with tarfile.open(ARCHIVE, "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
        for path in sorted(filter(Path.is_file, Path().rglob("*"))):
            member = tarfile.TarInfo(str(path))  # with no owner and no date
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()
