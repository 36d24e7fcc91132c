"""Trials on the user's Dask cluster."""

import functools
import pickle
import threading
import time
from collections.abc import Callable, Generator
from importlib.metadata import version
from typing import Any

from rtpace.core.errors import InputError, RtpaceError
from rtpace.host.timeouts import Timeouts
from rtpace.study.folder import Finished, StudyFolder
from rtpace.study.local import POLL_S, pack
from rtpace.study.plan import StudySource, Trial
from rtpace.study.trial import run_trial

_one_at_a_time = threading.Lock()
"""A run holds the GIL, so threads gain nothing, and they would share one reference and the user's modules."""
_unpack = functools.lru_cache(maxsize=1)(pickle.loads)  # Dask itself runs whatever its clients send


def run_on_cluster(
    source: StudySource, trials: list[Trial], folder: StudyFolder, scheduler: str
) -> Generator[int, None, None]:
    """As `run_locally`. Closing it cancels the trials that have not started."""
    with _connect(scheduler) as client:
        from distributed import as_completed

        work = client.submit(bytes, pack(source, trials))
        # Impure: real-time runs differ, and the user's files may have changed since the cluster last saw them.
        futures = client.map(_task(version("rtpace")), range(len(trials)), work=work, pure=False)
        completed: Any = as_completed(futures, loop=client.loop)  # type: ignore[no-untyped-call]
        done = 0
        while done < len(trials):
            time.sleep(POLL_S)
            for future in completed.next_batch(block=False):
                folder.save(_result(future))
                future.release()
                done += 1
            yield done


def _task(release: str) -> Callable[[int, bytes], object]:
    """A nested function travels by value. One of this module would make the scheduler import rtpace to read it."""

    def checked_trial(index: int, work: bytes) -> object:
        import importlib.metadata

        try:
            installed = importlib.metadata.version("rtpace")
            if installed != release:
                return f"a Dask worker has rtpace {installed}, and this is {release}"
            from rtpace.study.cluster import run_on_worker  # as a global, it would travel by reference
        except ImportError as error:
            return f"a Dask worker cannot load rtpace ({error}): install version {release} on every worker"
        return run_on_worker(index, work)

    return checked_trial


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'rtpace[dask]'") from None
    try:
        timeout_s = Timeouts.from_environment().scheduler_s
        return Client(scheduler, timeout=timeout_s, set_as_default=False)  # type: ignore[no-untyped-call]
    except (ValueError, TypeError) as error:
        raise InputError(f"--scheduler takes an address such as tcp://host:8786, not {scheduler!r}: {error}") from None
    except (OSError, RuntimeError) as error:
        raise RtpaceError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from None


def _result(future: Any) -> Finished:
    try:
        outcome: Finished | RtpaceError | str = future.result()
    except Exception as error:
        raise RtpaceError(f"the Dask cluster failed: {type(error).__name__}: {error}") from None
    if isinstance(outcome, str):
        raise InputError(outcome)
    if isinstance(outcome, RtpaceError):
        raise outcome
    return outcome


def run_on_worker(index: int, work: bytes) -> Finished | RtpaceError:
    """Returns its error, since Dask would log a raised one with the arguments and a traceback."""
    with _one_at_a_time:
        source, trials = _unpack(work)
        trial: Trial = trials[index]
        try:
            return run_trial(source, trial)
        except RtpaceError as error:
            return trial.failure(error)
