"""The rules of the code's layout that import-linter cannot check."""

import ast
import importlib
import re
import tomllib
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MAX_LOOSE_MODULES = 15
BENCH_EXTRAS = {
    "tclab",
    "faiss",
    "gymnasium",
    "matplotlib",
    "PIL",
    "rlberry",
    "selenium",
    "sklearn",
    "stable_baselines3",
    "torch",
}


def modules(*folders):
    found = [path for folder in folders for path in sorted((ROOT / folder).rglob("*.py")) if path.stem != "__init__"]
    assert found
    return found


def nodes(path):
    return ast.walk(ast.parse(path.read_bytes()))


def test_no_folder_has_too_many_loose_modules():
    counts = Counter(path.parent for path in modules("rtpace", "sim"))
    assert {folder: count for folder, count in counts.items() if count > MAX_LOOSE_MODULES} == {}


def test_no_name_is_that_of_two_public_classes():
    found = (node for path in modules("rtpace", "sim") for node in nodes(path) if isinstance(node, ast.ClassDef))
    counts = Counter(node.name for node in found if not node.name.startswith("_"))
    assert [name for name, count in counts.items() if count > 1] == []


def test_an_install_takes_every_folder():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {".".join(path.parent.relative_to(ROOT).parts) for path in modules("rtpace")}
    assert folders <= set(listed)


def test_nothing_imports_a_test():
    """What tests share is in conftest.py and support/."""
    for path in modules("tests", "bench"):
        imports = [ast.unparse(node) for node in nodes(path) if isinstance(node, ast.Import | ast.ImportFrom)]
        assert not [line for line in imports if re.search(r"\b(test_\w+|conftest)\b", line)], path


def test_no_test_patches_time():
    """Clocks and time-outs are arguments. The fixture `timeouts` sets those of a command."""
    for path in modules("tests"):
        for call in (node for node in nodes(path) if isinstance(node, ast.Call)):
            if re.search(r"\b(setattr|patch|patch\.object)$", ast.unparse(call.func)):
                target = " ".join(
                    ast.unparse(part) for part in call.args[: 1 if isinstance(call.args[0], ast.Constant) else 2]
                )
                assert not re.search(r"\b(time|sleep|[A-Z_]+_N?S)\b", target), f"{path}:{call.lineno}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", [path for path in modules("bench") if path.stem != "__main__"], ids=lambda path: path.stem
)
def test_a_benchmark_imports(path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    try:
        importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    except ModuleNotFoundError as error:
        if error.name.partition(".")[0] not in BENCH_EXTRAS:
            raise
        pytest.skip(f"{error.name} is not installed")
