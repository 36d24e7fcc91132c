"""Prior knowledge as samples, which the learner gets before the first step."""

from rtpace.config.setup import Setup
from rtpace.core.arrays import Records
from rtpace.host.faults import log
from rtpace.host.text import printable
from rtpace.logs.account_text import readiness_text, reading_text
from rtpace.logs.formats.minari_data import PREFIX
from rtpace.logs.formats.text import STDIN
from rtpace.logs.readiness import readiness_with
from rtpace.logs.samples import Logs
from rtpace.logs.sieve import Sieve
from rtpace.logs.thinning import thinned


def load_prior(setup: Setup) -> Records:
    """The samples of `learner.prior`. It says if a log was not simply taken whole, and if a goal needs probing."""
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
    samples = thinned(setup.header, sieve.finish())
    if readiness := readiness_with(setup.header, samples):
        for doubt in readiness["doubts"]:
            log.warning("%s", printable(doubt))
        log.warning("probing is %s", readiness_text(readiness))
        if readiness["misleading"]:
            return samples[:0]
    return samples
