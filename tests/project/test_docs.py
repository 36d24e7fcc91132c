"""The manual's examples run, its links lead somewhere, and it leaves no setting out."""

import re
import runpy
from pathlib import Path
from typing import get_args

import pytest

from rtpace.config.schema.fields import Section
from rtpace.config.schema.whole import Config

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text("utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}


def test_the_python_examples_run_as_one_script():
    examples = re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs/python.md"], re.DOTALL)
    Path("examples.py").write_text("\n".join(examples), "utf-8")
    assert runpy.run_path("examples.py")["machine"].summary["status"] == "done"


def settings(kind, path=()):
    """The path of every setting within a section, or within a list, table or union of sections."""
    if isinstance(kind, type) and issubclass(kind, Section):
        for name, field in kind.model_fields.items():
            inner = (*path, field.alias or name)
            yield from list(settings(field.annotation, inner)) or [inner]
    else:
        for argument in get_args(kind):
            yield from settings(argument, path)


def test_every_setting_is_documented():
    def documented(path, page):
        code = " ".join(re.findall(r"```.*?```|`[^`]+`", page, re.DOTALL))
        return set(path) <= set(re.findall(r"\w+", code))

    paths = list(settings(Config))
    assert {("plant", "class"), ("plants", "start_s"), ("metric", "radius")} <= set(paths)
    assert [".".join(path) for path in paths if not any(documented(path, page) for page in PAGES.values())] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
