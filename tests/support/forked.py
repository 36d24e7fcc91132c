"""The command line as a process that starts at once, because it is forked from one that has done the imports."""

import multiprocessing
import os
import resource
import signal
import sys

from rtpace.cli.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "rtpace.cli.main",
        "rtpace.runtime.daemon.controller",
        "rtpace.runtime.daemon.learner",
        "rtpace.runtime.main_job",
        "rtpace.runtime.realtime",
    ]
)


def _run(arguments, log, environment, max_file_bytes):
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    os.environ.clear()
    os.environ.update(environment)
    if max_file_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    sys.argv = ["rtpace", *arguments]
    main()


class Forked:
    """Has what the tests use of subprocess.Popen. Its stderr is added to the file `log`."""

    def __init__(self, arguments, log, environment, max_file_bytes):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, log, environment, max_file_bytes))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self._process.kill()
