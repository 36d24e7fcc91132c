"""Going on from a folder that an earlier process left, however it ended."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from rtpace.config.plants import changed_parameters
from rtpace.config.reward_terms import device_reward_terms
from rtpace.config.setup import Setup, acting_as, grouped_as
from rtpace.config.terms import Role, Terms, differences, terms_of
from rtpace.config.trust import remember
from rtpace.core.errors import InputError, RtpaceError
from rtpace.host.faults import log
from rtpace.journal.recovery import mark_damaged, recover
from rtpace.journal.run_folder import make_run_folder
from rtpace.journal.store.file import DamagedError
from rtpace.journal.store.journal import FILE_NAME, Journal
from rtpace.journal.store.rebuilding import header_of
from rtpace.journal.store.saves import remove_unusable


class FoundDamageError(RtpaceError):
    """The journal was found damaged after the start. Starting again mends it."""


@contextlib.contextmanager
def resumed_journal(setup: Setup, folder: Path, role: Role) -> Iterator[Journal]:
    """The folder's journal, with the present settings, or a new one. A run's journal is a learner's."""
    path, reward = folder / FILE_NAME, device_reward_terms(setup)
    if os.path.exists(path):
        recover(path, setup.header, role, lambda journal: _check(setup, journal, folder, role, reward))
        journal = Journal(folder, writable=True)
    else:
        journal = Journal.create(make_run_folder(folder, role), setup.header)
    try:
        with journal:
            with journal.writing():
                journal.configure(setup.header)
                journal.set_fact("role", role)
                journal.set_fact("reward", reward)
                journal.set_fact("outcome", None)
            remove_unusable(journal)
            remember(setup.header)
            yield journal
    except DamagedError as error:
        if error.path != journal.path:
            raise
        mark_damaged(path)
        raise FoundDamageError(f"{error}, and so does the next start") from None


def _check(setup: Setup, journal: Journal, folder: Path, role: Role, reward: Terms) -> None:
    before = journal.header
    owner = journal.fact("role") or ("learner" if journal.step_counts() else role)
    if owner != role:
        raise InputError(f"{folder} holds a {owner}'s journal, not a {role}'s: choose another --out")
    ours, theirs = (terms_of(one) | {"run.learners": str(one.learners)} for one in (setup.header, before))
    if difference := differences(ours | reward, theirs | (journal.fact("reward") or reward)):
        keep = f", and keep its steps with --prior {folder}" * bool(setup.config.goal and role == "learner")
        raise InputError(f"cannot resume from {folder}, which differs in {difference}. Choose another --out{keep}")
    if not setup.config.device:
        _check_parameters(setup, journal, folder)


def _check_parameters(setup: Setup, journal: Journal, folder: Path) -> None:
    """Any parameter may set the reward. One may change if the plant has a group, or its context shows a change."""
    header, stations = journal.header, setup.stations
    now, then = (changed_parameters(one.config, stations[0].plant) for one in (setup.header, header))
    lasts = {source[0]: (source, count - 1) for source, count in journal.step_counts().items()}
    for index in range(min(len(stations), header.config.plant_count)):
        ours, theirs = now[index % len(now)], then[index % len(then)]
        if ours == theirs or setup.config.entry(index).group is not None:
            continue
        if header.layout.contexts > bool(header.groups):
            if index not in lasts:
                continue
            context = stations[index].reader.context
            if (journal.source_steps(*lasts[index], 1)["context"][:, : len(context)] != context).any():
                continue
        raise InputError(
            f"cannot resume from {folder}, which differs in plant.parameters: {ours!r:.200} here, "
            f"{theirs!r:.200} there. Choose another --out. Or, if the plant moves and pays as before, such as on "
            'another port, say so by giving each plant a group, as in plants = [{ group = "rig" }]'
        )


def as_begun_in(setup: Setup, folder: str | Path | None) -> Setup:
    """For going on in a folder, if it has a journal. Its samples carry their groups and actions, so those must stay.

    So does its algorithm, unless another is named.
    """
    if folder is None or (header := header_of(Path(folder))) is None:
        return setup
    usual, own = setup.config.learner.algorithm, header.config.learner.algorithm
    if own != usual and not setup.is_algorithm_named:
        log.warning('%s keeps its algorithm. A new folder gets %s, unless learner.algorithm = "%s"', folder, usual, own)
    setup = acting_as(setup.with_default(own), header.spec)
    ours, theirs = ([(e.parameters, e.context) for e in one.config.plants] for one in (setup.header, header))
    resumed = grouped_as(setup, header) if ours == theirs else setup
    if len(set(resumed.header.groups or ())) < len(set(setup.header.groups or ())):
        log.warning("plants that differ go on sharing samples, as they have in %s. A new run keeps them apart", folder)
    return resumed
