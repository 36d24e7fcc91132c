"""Starting a run, and looking at it."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

import click

from rtpace.cli.loading import loading
from rtpace.cli.options import RUN_OPTIONS, json_option, out_option, range_options, settings_options
from rtpace.cli.output import print_result
from rtpace.core.errors import InputError

listen_option = click.option(
    "--listen", metavar="[HOST:]PORT", help="Where to serve the live page. By default, a free port on loopback."
)


@click.command()
@click.argument("plant")
@out_option
@settings_options(*RUN_OPTIONS, "shadow")
@click.option("--resume", is_flag=True, help="Go on with the run in --out, for what is left of the budget.")
@click.option("--watch", is_flag=True, help="Serve a live page of the run, and print its URL.")
@listen_option
@json_option
def run(
    plant: str, out: Path | None, settings: dict[str, Any], resume: bool, watch: bool, listen: str | None, as_json: bool
) -> None:
    """Control PLANT and learn, until the budget ends or Ctrl-C.

    PLANT is hiv, pendulum, thermal, room, chain or a TOML file. With --resume and no --out, it is the run's folder.
    """
    with loading():
        from rtpace.cli.display import progress_display
        from rtpace.cli.run_text import plan_text, summary_text
        from rtpace.config.setup import prepare, prepare_again
        from rtpace.journal.resuming import as_begun_in
        from rtpace.journal.store.journal import FILE_NAME, Journal
        from rtpace.journal.store.rebuilding import header_of
        from rtpace.report.live.beside_run import watched_folder
        from rtpace.runtime.main_job import run_setup

    if listen and not watch:
        raise InputError("--listen says where the live page is served, so it needs --watch")
    if resume and out is None:
        from rtpace.transport.address import BROKER_VARIABLE

        if plant.endswith(".toml") and Path(plant).is_file():
            raise InputError("--resume needs the folder of the run to go on with: give it with --out")
        header = header_of(Path(plant)) or Journal(Path(plant)).header  # which says why there is none
        setup = prepare_again(header, None, settings)
        out = Path(plant).parent if Path(plant).is_file() else Path(plant)
        if setup.config.device and not (setup.config.run.broker or os.environ.get(BROKER_VARIABLE)):
            raise InputError(
                "a run's folder does not keep its broker: give --broker mqtt://HOST, "
                f"or its file, as in `rtpace run FILE --resume --out {out}`"
            )
    else:
        setup = prepare(plant, settings)
        if setup.config.device and out and not resume and os.path.isfile(out / FILE_NAME):
            raise InputError(f"{out} already holds a run: go on with it with --resume, or choose another --out")
    setup = as_begun_in(setup, out if resume else None)
    click.echo(plan_text(setup), err=True)
    with contextlib.ExitStack() as stack:
        if watch:
            out, url = stack.enter_context(watched_folder(out, setup.header.spec.name, resume, listen))
            click.echo(f"Live page: {url}", err=True)
        with progress_display() as show:
            result = run_setup(setup, out, show, resume)
        print_result(json.dumps(result.summary) if as_json else summary_text(result.summary, result.folder))


@click.command()
@click.argument("name", required=False)
def init(name: str | None) -> None:
    """Write an example plant, or print a configuration to edit.

    With no NAME, write a plant of your own, and its configuration, into this folder. Otherwise print the preset NAME.
    For gym:ID, run a short pilot and print a starting configuration.
    """
    from rtpace.config.documents import GYM_PREFIX, preset_text, write_starter

    if name is None:
        code, configuration = write_starter(Path())
        print_result(f"Wrote {code} and {configuration}. Next: rtpace run {configuration}")
    elif name.startswith(GYM_PREFIX):
        with loading():
            from rtpace.runtime.pilot import starting_configuration

        print_result(starting_configuration(name), nl=False)
    else:
        print_result(preset_text(name), nl=False)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@click.option("--out", type=Path, metavar="FILE", help="The .html file to write.")
@range_options
def report(runs: tuple[Path, ...], out: Path | None, since: str | None, until: str | None) -> None:
    """Write a run's report, as one HTML file that works offline.

    The file is RUN/report.html, and its path is printed. Several runs are compared, in the first one's
    comparison.html.
    """
    with loading():
        from rtpace.report.folders import write_report

    print_result(write_report(runs, out, since=since, until=until))


@click.command()
@click.argument("source", metavar="RUN|PLANT")
@listen_option
@settings_options("broker", "seed", "rate", "plants", "no-tce")
def watch(source: str, listen: str | None, settings: dict[str, Any]) -> None:
    """Serve a live page of a run folder, or of PLANT on its broker.

    The page is read-only. Its URL is printed, and it ends at Ctrl-C.
    """
    with loading():
        from rtpace.report.live.serving import watch

    watch(source, settings, listen, print_result)
