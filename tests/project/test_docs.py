"""The manual's examples run, its links lead somewhere, and it leaves no setting out."""

import re
import runpy
from pathlib import Path
from typing import get_args

import pytest
from click.testing import CliRunner

from rtpace.cli.main import group
from rtpace.config.schema.whole import Config
from rtpace.config.setup import prepare
from rtpace.core.settings import Section

CODE = re.compile(r"```.*?```|`[^`]+`", re.DOTALL)
ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text("utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[ROOT / "docs" / page], re.DOTALL)


@pytest.mark.slow
def test_the_python_examples_run_as_one_script():
    Path("examples.py").write_text("\n".join(examples("python.md", "python")), "utf-8")
    assert runpy.run_path("examples.py")["machine"].summary["status"] == "done"


def test_the_rig_and_its_limits_are_a_valid_configuration():
    rig, limits = examples("hardware.md", "toml")[0], examples("safety.md", "toml")[0]
    Path("oven.py").write_text(examples("hardware.md", "python")[0], "utf-8")
    for text in (rig, rig.partition("limits.too_hot")[0] + limits):
        Path("oven.toml").write_text(text, "utf-8")
        assert "too_hot" in prepare("oven.toml", {}).config.device.limits


def test_every_command_is_shown_and_every_option_that_is_shown_exists():
    CliRunner().invoke(group, ["--help"])  # which loads the commands
    manual = "".join(text for page, text in PAGES.items() if page.name != "CHANGELOG.md")
    shown = re.findall(r"(?:^|[`|] ?)rtpace (\w+)([^`#\n]*)", "\n".join(re.findall(CODE, manual)), re.MULTILINE)
    assert {name for name, _ in shown} == set(group.commands)
    for name, arguments in shown:
        options = {"--help"}.union(*(parameter.opts for parameter in group.commands[name].params))
        assert set(re.findall(r"--[\w-]+", arguments)) <= options, name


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
        code = " ".join(re.findall(CODE, page))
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


def test_the_index_has_every_page_and_the_pages_every_image():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in PAGES[ROOT / "README.md"]
    ] == []
    manual = "".join(PAGES.values())
    assert [image.name for image in ROOT.glob("docs/images/*") if f"images/{image.name})" not in manual] == []


def test_no_other_file_names_a_page_that_is_gone():
    folders = ("rtpace", "sim", "cython_ext", "deploy", "examples", "bench", "tests", ".ci")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix not in (".pyc", ".so")]
    named = {
        (str(path.relative_to(ROOT)), page.decode())
        for path in filter(Path.is_file, files)
        for page in re.findall(rb"(?<![\w/])docs/[\w/-]+\.(?:md|png)", path.read_bytes())
    }
    assert ("rtpace/presets/device.toml", "docs/hardware.md") in named
    assert [(file, page) for file, page in sorted(named) if not (ROOT / page).exists()] == []


def test_the_benchmarks_and_files_that_the_manual_names_exist():
    manual = "".join(text for page, text in PAGES.items() if page.name != "CHANGELOG.md")
    paths = re.findall(r"(?<![\w/.])(?:bench|deploy|sim|tests|examples|rtpace)/[\w/]+\.(?:py|toml|conf|sh)\b", manual)
    modules = [name.replace(".", "/") for name in re.findall(r"\bbench(?:\.[a-z_\d]+)+", manual)]
    assert paths and modules
    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert [name for name in modules if not ((ROOT / name).is_dir() or (ROOT / f"{name}.py").exists())] == []
