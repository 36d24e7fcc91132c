"""Going on from a folder that an earlier process left, however it ended."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from rtpace.core.errors import InputError
from rtpace.core.terms import Terms, differences, terms_of
from rtpace.io.journal import FILE_NAME, Journal
from rtpace.io.run_folder import make_run_folder
from rtpace.io.trust import remember
from rtpace.run.daemon.agreement import reward_terms
from rtpace.run.daemon.status import Role
from rtpace.run.setup import Setup


@contextlib.contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """The lock goes with the process, so a crash leaves none behind."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot open {folder}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"refused to start: another rtpace process is already running in {folder}") from None
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def resumed_journal(setup: Setup, folder: Path, role: Role) -> Iterator[Journal]:
    """The folder's journal, with the present settings, or a new one. A run's journal is a learner's."""
    if not os.path.exists(folder / FILE_NAME):
        make_run_folder(folder, role)
    with alone_in(folder):
        is_new = not (folder / FILE_NAME).exists()
        with Journal.create(folder, setup.header) if is_new else Journal(folder, writable=True) as journal:
            reward = reward_terms(setup)
            _check(setup, journal, role, reward)
            journal.configure(setup.header)
            journal.set_fact("role", role)
            journal.set_fact("reward", reward)
            journal.set_fact("outcome", None)
            remember(setup.header)
            yield journal


def _check(setup: Setup, journal: Journal, role: Role, reward: Terms) -> None:
    folder, before = journal.path.parent, journal.header
    owner = journal.fact("role") or ("learner" if journal.step_counts() else role)
    if owner != role:
        raise InputError(f"{folder} holds a {owner}'s journal, not a {role}'s: choose another --out")
    ours, theirs = (terms_of(one) | {"run.learners": str(one.learners)} for one in (setup.header, before))
    if difference := differences(ours | reward, theirs | (journal.fact("reward") or reward)):
        raise InputError(f"cannot resume from {folder}, which differs in {difference}. Choose another --out")
