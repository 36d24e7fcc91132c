"""Loading the classes and functions that a configuration names, and reporting their failures."""

import hashlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from rtpace.core.errors import InputError, PassingError, RtpaceError
from rtpace.host.stopping import Hung

_MISTAKES = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, ImportError, SyntaxError)


def load_callable(code: str | Callable[..., Any], folder: Path, setting: str) -> Callable[..., Any]:
    if not isinstance(code, str):
        return code
    if code.startswith("<"):
        raise InputError(f"{setting} was the Python object {code}, so it must be passed in again")
    place, _, name = code.rpartition(":")
    if not place or not name.isidentifier():
        raise InputError(f'{setting} must look like "file.py:Name" or "module:Name", not {code!r}')
    if not place.startswith("rtpace.") and str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that a file there cannot hide a library
    try:
        module = _import_file(folder / place, setting) if place.endswith(".py") else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise failure(f"{setting}: importing {place}", error) from error
    found = getattr(module, name, None)
    if not callable(found):
        raise InputError(f"{setting}: {place} has no class or function named {name}")
    return found  # type: ignore[no-any-return]


def _import_file(path: Path, setting: str) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{setting}: there is no file {path}")
    # Named by place and content: two files called plant.py stay apart, and an edit is picked up.
    name = f"{path.stem}_{hashlib.sha256(bytes(path.resolve()) + path.read_bytes()).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def failure(doing: str, error: BaseException) -> RtpaceError:
    """One message for an exception in the user's code, with the line that raised it."""
    if isinstance(error, RtpaceError):
        return error
    frame = _their_frame(traceback.extract_tb(error.__traceback__))
    place = f" ({frame.filename}, line {frame.lineno})" if frame else ""
    if isinstance(error, Hung):
        return RtpaceError(f"{doing} did not return{place}")
    kind = PassingError if _may_pass(error) else InputError
    return kind(f"{doing} raised {type(error).__name__}: {error}{place}")


def _may_pass(error: BaseException) -> bool:
    """Drivers of ports and buses raise an OSError or a class of their own. A mistake in code raises one of Python's."""
    is_own = type(error).__module__ != "builtins" and not isinstance(error, _MISTAKES)
    return is_own or isinstance(error, OSError | EOFError)


def running_under(thread: int, caller: Callable[..., Any]) -> tuple[FrameType | None, str]:
    """If another thread is within `caller`: the frame of the call that it has made, and the user's code, in words."""
    inner: list[tuple[FrameType, int]] = []
    top = sys._current_frames().get(thread)
    for frame, line in traceback.walk_stack(top) if top else ():
        if frame.f_code is caller.__code__:
            theirs = _their_frame(traceback.StackSummary.extract(iter(inner[::-1]), lookup_lines=False))
            place = f"{theirs.name} ({theirs.filename}, line {theirs.lineno})" if theirs else ""
            return inner[-1][0] if inner else frame, place
        inner.append((frame, line))
    return None, ""


def _their_frame(outermost_first: traceback.StackSummary) -> traceback.FrameSummary | None:
    """The innermost line of the file that we called, not of a library that it called in turn."""
    not_theirs = (f"{Path(__file__).parents[1]}{os.sep}", importlib.__file__, "<", "cython_ext/", "rtpace/cython_ext/")
    frames = [frame for frame in outermost_first if not frame.filename.startswith(not_theirs)]
    return next((frame for frame in reversed(frames) if frame.filename == frames[0].filename), None)
