"""Lay reports out for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Table

from langchain_throw.cli.output import plain
from langchain_throw.config.presets import Preset

_Row = dict[str, Any]


def report(summary: _Row) -> Iterator[RenderableType]:
    rows = summary["variants"]
    one_sample = (
        [summary["one_sample"] | {"variant": "one sample"}] if summary["one_sample"] else []
    )
    counts = "policy_tokens", "prm_tokens", "depth"
    yield _table(
        f"{summary['problems']} problems; means, with 95% intervals",
        ["", "Accuracy, %", "Tokens", "PRM tokens", "Depth"],
        (
            [
                row["variant"],
                _points(row["accuracy"], row["accuracy_interval"]),
                *(_number(row.get(count), ",.0f") for count in counts),
            ]
            for row in rows + one_sample
        ),
    )
    if summary["seconds"] is not None:
        times = "seconds", "policy_seconds", "prm_seconds"
        yield _table(
            "Seconds for a problem",
            ["", "In all", "Policy", "PRM"],
            ([row["variant"], *(f"{row[time]:.2f}" for time in times)] for row in rows),
        )
    for name in dict.fromkeys(row["variant"] for row in summary["comparisons"]):
        yield _table(
            f"{name}, paired against",
            ["", "Accuracy, points", "Tokens saved", "Depth", "Speed-up"],
            (
                [
                    row["baseline"],
                    _points(row["accuracy_difference"], row["difference_interval"], "+"),
                    _number(row["tokens_saved"], ".1%"),
                    _number(row["depth_ratio"], ".2f", "x"),
                    _number(row["speed_up"], ".2f", "x"),
                ]
                for row in summary["comparisons"]
                if row["variant"] == name
            ),
        )
    if lines := [line for line in summary["cost_model"] if line["variant"] == summary["variant"]]:
        yield _table(
            "The paper's cost model, in tokens sampled and read",
            ["", "Equation", "Predicted", "Measured"],
            (
                [
                    c["quantity"],
                    str(c["equation"]),
                    f"{c['predicted']:,.0f}",
                    f"{c['measured']:,.0f}",
                ]
                for c in lines
            ),
        )
    if indicator := summary["indicator"]:
        yield f"The indicator against pass@1: r = {_number(indicator['correlation'], '.2f')}\n"
    yield plain("\n".join(summary["notes"]))


def tuning(preset: Preset, summary: _Row) -> Iterator[RenderableType]:
    chosen = asdict(preset.widths if preset.widening else preset.search)
    chosen |= {"widening": preset.widening, "selection": preset.selection}
    yield _table(
        f"The cheapest of {summary['settings_tried']:,} settings",
        ["Setting", "Value"],
        ([name, str(value)] for name, value in chosen.items()),
    )
    yield _table(
        f"Accuracy and tokens against {summary['baseline']}, with 95% intervals",
        ["", "Problems", "Accuracy", "Baseline", "Difference, points", "Saved"],
        (
            [
                split.replace("_", " "),
                str(row["problems"]),
                f"{row['accuracy']:.1%}",
                f"{row['baseline_accuracy']:.1%}",
                _points(row["accuracy_difference"], row["difference_interval"], "+"),
                f"{row['tokens_saved']:.1%}",
            ]
            for split in ("train", "held_out")
            for row in [summary[split]]
        ),
    )
    yield f"Expected calibration error, held out: {summary['calibration_error']:.3f}\n"
    if summary["held_out"]["accuracy_difference"] < 0:
        yield "It lost accuracy on the held-out problems. Record more, or narrow the grid.\n"


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _points(value: float, interval: Sequence[float], sign: str = "") -> str:
    low, high = interval
    return f"{100 * value:{sign}.1f} ({100 * low:{sign}.1f} to {100 * high:{sign}.1f})"


def _number(value: float | None, form: str, unit: str = "") -> str:
    return "-" if value is None else f"{value:{form}}{unit}"
