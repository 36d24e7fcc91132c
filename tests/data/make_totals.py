"""Writes totals-N.tar.xz for the present version of the saved totals. Never write a released version's again."""

import contextlib
import sys
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path.append(str(TESTS))

from support.totalled_runs import fleet_in, loop_in, summary_of  # noqa: E402
from support.whole_runs import delete_stretches, rewritten  # noqa: E402

from rtpace.journal.streaming.totals import VERSION  # noqa: E402

with (
    tempfile.TemporaryDirectory() as scratch,
    contextlib.chdir(scratch),
    tarfile.open(TESTS / f"data/totals-{VERSION}.tar.xz", "w:xz") as archive,
):
    for name, make in (("fleet", fleet_in), ("loop", loop_in)):
        record = make(Path(f"{name}-whole"))
        header = replace(record.header.changed("learner", {"prior": []}), config_folder=".")
        summary_of(rewritten(replace(record, header=header), name, 10**6))
        delete_stretches(name, [1])
        summary_of(name)
        archive.add(name, filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False))
