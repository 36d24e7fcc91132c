"""Damaging journals, and judging what is made of them. For the tests and for bench/journal/damage.py."""

import contextlib
import os
import shutil
import sqlite3
import struct
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

import rtpace
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.packing import unpack_records

PAGE = 4096


def step_spans(path):
    """Of format 1: for each step in key order, the parts of the file that hold it. It walks the b-tree."""
    content = Path(path).read_bytes()
    with contextlib.closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as db:
        (root,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'steps'").fetchone()

    def number(start, size):
        return int.from_bytes(content[start : start + size])

    def walk(page):
        base = (page - 1) * PAGE
        child_bytes = 4 * (content[base] == 2)
        for cell in range(number(base + 3, 2)):
            start = base + number(base + 8 + child_bytes + 2 * cell, 2)
            if child_bytes:
                yield from walk(number(start, 4))
            start += child_bytes
            is_long = content[start] > 127
            size = (content[start] & 127) * 128 + content[start + 1] if is_long else content[start]
            start += 1 + is_long
            local = size if size <= 1002 else 489 + (size - 489) % (PAGE - 4)
            local = local if local <= 1002 else 489
            spans, left = [(start, start + local + 4 * (local < size))], size - local
            following = number(start + local, 4)
            while left:
                spans.append(((following - 1) * PAGE, (following - 1) * PAGE + 4 + min(left, PAGE - 4)))
                following, left = number((following - 1) * PAGE, 4), max(left - (PAGE - 4), 0)
            yield spans
        if child_bytes:
            yield from walk(number(base + 8, 4))

    return list(walk(root))


def cut(content, rng):
    return content[: rng.randrange(len(content))]


def overwritten(content, rng, size=16, start=None):
    start = rng.randrange(len(content) - size) if start is None else start
    return content[:start] + rng.randbytes(size) + content[start + size :]


def values(steps):
    """Each step as its numbers."""
    columns = [steps[name].reshape(len(steps), -1) for name in steps.dtype.names if steps[name].size]
    return list(map(tuple, np.hstack(columns, dtype=float).tolist())) if len(steps) else []


def stored_steps(run):
    with Journal(Path(run)) as journal:
        return sorted(step for steps in journal.steps_after({}) for step in values(steps))


def frame_spans(content):
    """By the lengths that a sound file states: where each frame lies, and its part that has steps."""
    start = 0
    while start < len(content):
        sizes = struct.unpack_from("<5I", content, start + 16)
        yield start, (stop := start + 36 + sum(sizes)), content[start + 36 + sizes[0] :][: sizes[1]]
        start = stop


def flip(path, place):
    content = bytearray(Path(path).read_bytes())
    content[place] ^= 1
    Path(path).unlink()  # it may have a second name
    Path(path).write_bytes(content)


def _in_order(journal):
    parts = list(journal.slices())
    lines = [line for part in parts for line in part.lines]
    return (
        [values(part.steps) + part.updating.tolist() for part in parts],
        lines,
        journal.epochs(0),
        journal.position(0),
    )


def _as_a_spool(journal):
    return [values(steps) for steps in journal.steps_after({})]


def _facts(journal):
    return [journal.fact(name) for name in ("header", "lineage", "role", "reward", "outcome", "memory", "rule")]


READS = (_in_order, _as_a_spool, _facts, Journal.step_counts)


class Victim:
    """A sound run, one of whose files is damaged in a copy."""

    def __init__(self, run, scratch):
        self.run, self.scratch = Path(run), Path(scratch)
        self.steps, self.is_old = stored_steps(run), not (self.run / "journal").exists()
        files = [self.run / "journal.sqlite", *sorted(self.run.glob("journal/*"))]
        self.files = {str(path.relative_to(self.run)): path.read_bytes() for path in files}
        with Journal(self.run) as journal:
            self.answers, dtype = [read(journal) for read in READS], journal.header.layout.dtype
        self.parts = []
        """Each has its file, its places there, and its steps."""
        if self.is_old:
            spans = step_spans(self.run / "journal.sqlite")
            self.parts = [("journal.sqlite", own, [step]) for own, step in zip(spans, self.steps, strict=True)]
        for name in list(self.files)[1:]:
            for start, stop, steps in frame_spans(self.files[name]):
                records = unpack_records(steps, dtype) if name.endswith(".rtz") else np.frombuffer(steps, dtype)
                self.parts.append((name, [(start, stop)], values(records)))
        assert sum(len(steps) for _, _, steps in self.parts) == len(self.steps)

    def harmed(self, harm, rng):
        """A file, picked by its size, and what becomes of it."""
        (name,) = rng.choices(list(self.files), list(map(len, self.files.values())))
        return {name: harm(self.files[name], rng)}

    def damaged(self, changes):
        """A file that becomes None is left out."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        (folder := self.scratch / "damaged").mkdir(parents=True)
        for name, content in (self.files | changes).items():
            if content is not None:
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(content)
        return folder

    def intact(self, changes):
        def is_intact(name, spans):
            now = (self.files | changes)[name] or b""
            return all(now[start:stop] == self.files[name][start:stop] for start, stop in spans)

        return {step for name, spans, steps in self.parts if is_intact(name, spans) for step in steps}

    def trial(self, changes):
        """Counts what went wrong, and what there was to do. The salvaged run is left in `scratch`/saved."""
        folder, intact, counts = self.damaged(changes), self.intact(changes), Counter(trials=1)
        for read, answer in zip(READS, self.answers, strict=True):
            try:
                with Journal(folder) as journal:
                    counts["wrong_reads"] += read(journal) != answer
            except rtpace.InputError as error:
                assert "rtpace salvage" in str(error) or "upgrade rtpace" in str(error), error
                counts["refused_reads"] += 1
        counts["intact_steps"] = len(intact)
        try:
            summary = rtpace.salvage(folder, self.scratch / "saved").summary
        except rtpace.InputError as error:
            assert "no header is left" in str(error), error
            counts.update(no_header=1, intact_steps_not_saved=len(intact))
            return counts
        assert all(content is None or (folder / name).read_bytes() == content for name, content in changes.items())
        saved, lost = stored_steps(self.scratch / "saved"), summary["salvage"]
        counts["intact_steps_not_saved"] = len(intact - set(saved))
        counts["wrong_steps_saved"] = len(set(saved) - set(self.steps))
        missing = len(self.steps) - len(saved)
        counts["wrong_counts"] = (
            lost["lost_steps"] != missing if lost["is_count_exact"] else lost["lost_steps"] > missing
        )
        with Journal(self.scratch / "saved") as journal:
            journal.check()
            counts["wrong_orders"] = sorted(step for part in journal.slices() for step in values(part.steps)) != saved
        if not self.is_old:
            rtpace.verify(self.scratch / "saved")
        return counts


def faults(counts):
    return {name: count for name, count in counts.items() if count and ("wrong" in name or "not_saved" in name)}


def killed_copy(journal, folder):
    """The folder as a kill would leave it."""
    Path(folder).mkdir()
    shutil.copy(journal.path, folder)
    shutil.copytree(journal.path.with_name("journal"), Path(folder, "journal"))
    return Path(folder)


@contextlib.contextmanager
def dying_at(moment):
    """So many renames and deletions succeed, and then all that would change a file fails, as if it were dead."""
    left = [moment]

    def mortal(real, counts):
        def call(*arguments, **options):
            left[0] -= counts
            if left[0] < 0:
                raise Killed
            return real(*arguments, **options)

        return call

    with contextlib.ExitStack() as stack:
        for name, counts in {"replace": 1, "unlink": 1, "write": 0, "ftruncate": 0, "rmdir": 0}.items():
            stack.enter_context(mock.patch.object(os, name, mortal(getattr(os, name), counts)))
        stack.enter_context(contextlib.suppress(Killed))
        yield left


class Killed(BaseException):
    pass
