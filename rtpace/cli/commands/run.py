"""`rtpace run`."""

import contextlib
import json
from pathlib import Path
from typing import Any

import click

from rtpace.cli.commands.watch import listen_option
from rtpace.cli.options import RUN_OPTIONS, json_option, out_option, settings_options
from rtpace.cli.output import print_result
from rtpace.core.errors import InputError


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

    PLANT is hiv, pendulum, chain or a TOML file. With --resume and no --out, it is the run's folder.
    """
    from rtpace.cli.display import progress_display
    from rtpace.cli.run_text import plan_text, summary_text
    from rtpace.config.setup import prepare, prepare_again
    from rtpace.host.background_log import background_log
    from rtpace.journal.store.journal import read_run
    from rtpace.journal.store.remains import header_of
    from rtpace.report.live.beside_run import watched_folder
    from rtpace.runtime.main_job import run_setup

    if listen and not watch:
        raise InputError("--listen says where the live page is served, so it needs --watch")
    if resume and out is None:
        header = header_of(Path(plant)) or read_run(Path(plant)).header  # which says why there is none
        setup = prepare_again(header, None, settings)
        out = Path(plant).parent if Path(plant).is_file() else Path(plant)
    else:
        setup = prepare(plant, settings)
    click.echo(plan_text(setup), err=True)
    with contextlib.ExitStack() as stack:
        if watch:
            out, url = stack.enter_context(watched_folder(out, setup.header.spec.name, resume, listen))
            click.echo(f"Live page: {url}", err=True)
        with background_log(), progress_display() as show:
            result = run_setup(setup, out, show, resume)
        print_result(json.dumps(result.summary) if as_json else summary_text(result.summary, result.folder))
