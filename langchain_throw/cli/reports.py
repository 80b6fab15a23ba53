"""Print a report, and save it with its plots."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rich.console import Group

from langchain_throw.cli import tables
from langchain_throw.cli.output import plain, stderr, stdout
from langchain_throw.errors import InputError, missing_extra
from langchain_throw.evaluation.records import RECORDS, SETTINGS
from langchain_throw.files import FileKind

_REPORT = "report.json"
_REPORT_FILE = FileKind("a report", b'"accuracy_interval": [')
_PLOTS = ("accuracy.png", "indicator.png", "latency.png")


def check_folder(folder: Path, source: Path, *, is_replay: bool) -> None:
    """Refuse a folder where saving would replace anything but an earlier report of this kind."""
    if is_replay and any((folder / name).exists() for name in (RECORDS, SETTINGS)):
        raise InputError(
            f"{folder} holds a run, whose report this would replace. Name another folder, such as "
            f"{folder / 'replay'}."
        )
    _REPORT_FILE.check_output(folder / _REPORT, [source])
    for plot in (folder / name for name in _PLOTS):
        if plot.exists() and not (folder / _REPORT).exists():
            raise InputError(f"{plot} exists, and belongs to no report. Name another folder.")


def publish(report: dict[str, Any], folder: Path | None, as_json: bool) -> None:
    if as_json:
        print(json.dumps(report))
    else:
        stdout.print(Group(*tables.report(report)), soft_wrap=False)
    if folder is None:
        return
    _REPORT_FILE.write(folder / _REPORT, json.dumps(report, indent=2).encode())
    names = [_REPORT]
    if find_spec("matplotlib"):
        from langchain_throw.evaluation.plots import save_plots

        names += [path.name for path in save_plots(report, folder)]
    else:
        stderr.print(plain(missing_extra("Drawing plots", "plots")))
    stderr.print(plain(f"Saved {', '.join(names)} in {folder}"))
