"""What `rtpace --help` shows."""

import re

import pytest
from click.testing import CliRunner

from rtpace.cli.main import group


@pytest.mark.parametrize("width", [50, 80])
def test_the_help_lists_each_command_under_a_job_with_a_whole_sentence(width):
    text = CliRunner().invoke(group, ["--help"], terminal_width=width).stdout
    jobs = dict(re.findall(r"^(?!Options)(\w.*):\n((?: .*\n)+)", text, re.MULTILINE))
    assert list(jobs) == ["Try it", "Your learned policy", "Your rig", "Your logs", "Research"]
    assert jobs["Try it"].split()[0] == "run"

    rows = re.findall(r"^  (\w+) +(.*(?:\n   .*)*)", "".join(jobs.values()), re.MULTILINE)
    assert sorted(name for name, _ in rows) == sorted(group.commands)
    for name, summary in rows:
        first_sentence = re.match(r"(.*?\.)(\s|$)", group.commands[name].help, re.DOTALL)[1]
        assert summary.split() == first_sentence.split()
