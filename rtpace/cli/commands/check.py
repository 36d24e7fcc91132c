"""`rtpace check`."""

from typing import Any

import click

from rtpace.cli.options import settings_options
from rtpace.cli.output import print_result
from rtpace.core.errors import RtpaceError


@click.command()
@click.argument("plant")
@click.option("--seconds", type=click.FloatRange(0, 86_400, min_open=True), help="How long to listen.")
@settings_options("broker", "rate", "plants", "shadow")
def check(plant: str, seconds: float | None, settings: dict[str, Any]) -> None:
    """Listen to the device that PLANT describes, and say what is wrong with its messages, rate and ranges.

    It publishes nothing. The exit status is 1 if it finds a problem.
    """
    from rtpace.config.setup import prepare
    from rtpace.core.text import printable
    from rtpace.device.check import Check

    checker = Check(prepare(plant, settings))
    seconds = seconds or checker.enough_s
    click.echo(f"Listening at {checker.broker.public_url} for {seconds:g} s", err=True)
    problems = 0
    for topic, findings in checker.listen(seconds).items():
        print_result(topic)
        for finding in findings:
            print_result(f"  {'PROBLEM' if finding.is_problem else 'ok':<9}{printable(finding.text)}")
            problems += finding.is_problem
    if problems:
        raise RtpaceError(f"the check found {problems} problem{'s' * (problems > 1)}")
