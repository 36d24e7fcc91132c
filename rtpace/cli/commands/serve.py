"""`rtpace serve`."""

import json
import sys
from pathlib import Path

import click

from rtpace.cli.output import print_result


@click.command()
@click.argument("policy", type=Path)
def serve(policy: Path) -> None:
    """Answer each line of standard input, an observation in JSON, with the action of a frozen POLICY."""
    from rtpace.policy.file import load_policy
    from rtpace.policy.serve import answers

    for answer in answers(load_policy(policy), sys.stdin.buffer):
        print_result(json.dumps(answer))
