"""Prior knowledge as samples, which the learner gets before the first step."""

from rtpace.config.setup import Setup
from rtpace.core.arrays import Records
from rtpace.host.faults import log
from rtpace.logs.account_text import reading_text
from rtpace.logs.formats.minari_data import PREFIX
from rtpace.logs.formats.text import STDIN
from rtpace.logs.samples import Logs
from rtpace.logs.sieve import Sieve


def load_prior(setup: Setup) -> Records:
    """The samples of `learner.prior`. A log that was not simply taken whole says so in a warning."""
    sources = [
        setup.folder / source
        if isinstance(source, str) and source != STDIN and not source.startswith(PREFIX)
        else source
        for source in setup.config.learner.prior
    ]
    logs, sieve = Logs(setup, sources), Sieve(setup.header)
    for records in logs:
        sieve.add(records)
    for account in logs.accounts():
        if account["dropped"] or account["notes"] or account["plants"]:
            log.warning("%s", reading_text(account))
    return sieve.finish()
