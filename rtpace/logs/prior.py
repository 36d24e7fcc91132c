"""Prior knowledge as samples, which the learner gets before the first step."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator

from rtpace.config.setup import Setup
from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.core.samples import Layout
from rtpace.host.faults import log
from rtpace.host.progress import Meter
from rtpace.host.text import printable
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.packing import pack_records, unpack_records
from rtpace.logs.account_text import readiness_text, reading_text

_HELD_BYTES = 2**22


class Prior:
    """Its samples wait in a scratch file, so that a log that is refused has left nothing behind."""

    def __init__(self, layout: Layout, batches: Iterable[Records] = ()) -> None:
        self._dtype, self._sizes = layout.dtype, list[int]()
        try:
            self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._sizes += [self._file.write(pack_records(records)) for records in batches]
            self._file.flush()
        except OSError as error:
            raise InputError(f"cannot hold the prior in {tempfile.gettempdir()}: {error.strerror}") from None

    def __iter__(self) -> Iterator[Records]:
        self._file.seek(0)
        return (unpack_records(self._file.read(size), self._dtype) for size in self._sizes)

    def add_to(self, journal: Journal) -> None:
        """A start that was killed may have added the first of them."""
        counts = journal.step_counts()
        for records in self:
            for (_, boot), count in counts.items():
                records = records[(records["boot"] != boot) | (records["sequence"] >= count)]
            journal.add_steps(records)


def awaits_prior(journal: Journal) -> bool:
    return not (journal.has_steps() or any(one.mark.samples for one in journal.tally.learners))


def load_prior(setup: Setup) -> Prior:
    """The samples of `learner.prior`. It says if a log was not simply taken whole, and if a goal needs probing."""
    if not setup.config.learner.prior:  # so no reader of logs is loaded
        return Prior(setup.header.layout)
    from rtpace.logs.formats.minari_data import PREFIX
    from rtpace.logs.formats.text import STDIN
    from rtpace.logs.readiness import readiness_with
    from rtpace.logs.samples import Logs
    from rtpace.logs.thinning import recalls, thinned

    sources = [
        setup.folder / source
        if isinstance(source, str) and source != STDIN and not source.startswith(PREFIX)
        else source
        for source in setup.config.learner.prior
    ]
    header, logs, meter = setup.header, Logs(setup, sources), Meter("reading the prior")

    def batches() -> Iterator[Records]:
        for records in logs:
            meter.add(len(records))
            yield records
        for account in logs.accounts():
            if account["dropped"] or account["notes"] or account["plants"]:
                log.warning("%s", reading_text(account))

    if not recalls(header):
        return Prior(header.layout, batches())
    samples = thinned(header, batches())
    if readiness := readiness_with(header, samples):
        for doubt in readiness["doubts"]:
            log.warning("%s", printable(doubt))
        log.warning("probing is %s", readiness_text(readiness))
    return Prior(header.layout, [] if readiness and readiness["misleading"] else [samples])
