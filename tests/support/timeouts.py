"""Other time-outs for the commands that a test runs, in its own process or in new ones."""

import json
import os

from rtpace.host.timeouts import VARIABLE


def with_timeouts(**changes):
    """The environment variable that says so, on top of the changes that are in force."""
    return {VARIABLE: json.dumps(json.loads(os.environ.get(VARIABLE, "{}")) | changes)}
