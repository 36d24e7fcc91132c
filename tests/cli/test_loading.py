"""What each way in loads. Imports are most of the time of a short command."""

import gc
import re
import subprocess
import sys

import pytest
from support.commands import run, succeed

from rtpace.host.children import Child

ONLY_ON_DEMAND = r"pyarrow|plotly|rich|jinja2|tornado|bs4|dateutil|gymnasium|amqtt|scipy\.(?!_|version)"
COMMAND = "from rtpace.cli.main import main; main()"


def loaded(code, *arguments, status=0):
    """By a new process, when it ends."""
    telling = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    ended = subprocess.run([sys.executable, "-c", f"{telling}\n{code}", *arguments], capture_output=True, text=True)
    assert ended.returncode == status, ended.stderr
    modules = ended.stderr.splitlines()[-1].split()
    assert "rtpace" in modules
    return modules


def among(modules, *patterns):
    return [name for name in modules if re.match("|".join([ONLY_ON_DEMAND, *patterns]), name)]


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"]], ids=" ".join)
def test_the_help_loads_no_library_but_click(arguments):
    assert among(loaded(COMMAND, *arguments), "numpy|pydantic|asyncio|tomllib|importlib.metadata") == []


@pytest.mark.slow
def test_a_virtual_run_loads_no_network_and_no_reader_of_logs():
    modules = loaded(COMMAND, "run", "pendulum", "--virtual", "--steps", "5", "--no-tce")
    assert among(modules, "asyncio|paho|rtpace.(device|logs.formats|study)") == []


@pytest.mark.slow
def test_an_operator_loads_no_journal_and_no_plant(free_port):
    modules = loaded(COMMAND, "status", "hiv", "--broker", f"mqtt://127.0.0.1:{free_port}", status=1)
    assert among(modules, "scipy|rtpace.(device|journal|logs|sim|config.setup|core.plant)") == []


@pytest.mark.slow
def test_an_export_loads_no_plant_and_a_short_report_no_scipy():
    folder = run("chain", "--virtual", "--steps", 5, "--no-tce", "--set", "tce.reference=learned").folder
    assert among(loaded(COMMAND, "export", folder, "steps.csv"), "rtpace.(core.plant|measure.summary)") == []
    assert "scipy" not in loaded(COMMAND, "report", folder)


@pytest.mark.slow
def test_a_policy_loads_no_configuration_and_no_journal():
    succeed("freeze", run("pendulum", "--virtual", "--steps", 5, "--no-tce").folder, "policy.npz")
    modules = loaded("import rtpace; rtpace.load_policy('policy.npz')")
    assert among(modules, "scipy|asyncio|click|rtpace.(config.schema|journal|runtime)") == []


@pytest.mark.slow
def test_a_goals_live_learner_loads_its_fitting_before_it_is_heard():
    serving = """
from pathlib import Path
from unittest import mock
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.journal import Journal
from rtpace.runtime.learner_service import LearnerService
learner = JournalledLearner(Journal(Path(sys.argv[1])), 0)
assert "scipy.optimize" not in sys.modules
LearnerService(learner, mock.Mock(), "process")
"""
    assert "scipy.optimize" in loaded(serving, run("thermal", "--virtual", "--steps", 1, "--no-tce").folder)


@pytest.mark.slow
def test_a_goals_run_is_verified_without_scipy():
    folder = run("thermal", "--virtual", "--steps", 40, "--no-tce").folder
    assert among(loaded(COMMAND, "replay", str(folder), "--verify")) == []


@pytest.mark.slow
def test_a_command_spares_what_it_loaded_and_then_collects_garbage():
    code = "from rtpace.cli.main import group; import gc; group(standalone_mode=False)"
    loaded(f"{code}; assert gc.isenabled() and gc.get_freeze_count() > len(gc.get_objects())", "bounds", "chain")


def test_a_program_that_calls_a_command_still_has_its_own_garbage_collected():
    frozen = gc.get_freeze_count()
    succeed("bounds", "chain")
    assert gc.isenabled() and gc.get_freeze_count() <= frozen


def test_a_child_collects_garbage(tmp_path, monkeypatch):
    code = "import gc; from rtpace.host.children import *; child_main(lambda _: report_ready(collects=gc.isenabled()))"
    (tmp_path / "collector.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with Child("collector", {}, "collector") as child:
        assert child.wait_ready() == {"collects": True}
