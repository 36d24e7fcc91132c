"""What `rtpace run` tells someone whose thermometer says nothing, and who then comes back to the run."""

import signal
from pathlib import Path

import pytest
from support.commands import PATIENCE_S, refusal

import rtpace

HOME = """
run = {{ broker = "{url}", rate_hz = 0.01 }}
mqtt.home_assistant = true
goal.track.temperature = 20
[device]
sensors.temperature = {{ topic = "hall" }}
outputs.heater = {{ kind = "tasmota", topic = "plug" }}
limits.warm = {{ of = "temperature", above = 26, rearm = true }}
"""


@pytest.mark.slow
def test_it_says_what_it_waits_for_and_how_to_go_on(mosquitto, caplog):
    Path("home.toml").write_text(HOME.format(url=mosquitto.url))
    lines = []

    def look(progress):
        if progress.state.startswith("running") and not lines:
            lines.append(progress.line())
            signal.raise_signal(signal.SIGINT)
        assert progress.elapsed_s < PATIENCE_S

    rtpace.run_plant("home.toml", out="home", settings={"tce.enabled": False}, progress=look)
    assert "nothing was heard on hall" in lines[0] and "temperature not known for 20" in lines[0]
    assert "bad status" not in caplog.text  # its own farewell to Home Assistant

    summary = Path("home/summary.json").read_text()
    assert "does not keep its broker" in refusal("run", "home", "--resume")
    assert "give it with --out" in refusal("run", "home.toml", "--resume")
    assert "go on with it with --resume" in refusal("run", "home.toml", "--out", "home")
    assert Path("home/summary.json").read_text() == summary
