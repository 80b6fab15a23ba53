"""Draw a report. Importing this needs matplotlib."""

from collections import defaultdict
from io import BytesIO
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from langchain_throw.evaluation.report import Row
from langchain_throw.files import write_whole


def save_plots(report: Row, folder: Path) -> list[Path]:
    """Those that the report has the data for."""
    wanted = {
        "accuracy": (_accuracy, True),
        "indicator": (_indicator, report["indicator"]),
        "latency": (_latency, report["seconds"]),
    }
    paths = []
    for name, (draw, has_data) in wanted.items():
        if has_data:
            figure = Figure(figsize=(6.4, 4), layout="constrained")
            axes = figure.subplots()
            axes.spines[["top", "right"]].set_visible(False)
            draw(axes, report)
            figure.savefig(picture := BytesIO(), format="png", dpi=110)
            write_whole(path := folder / f"{name}.png", picture.getvalue())
            paths.append(path)
    return paths


def _accuracy(axes: Axes, report: Row) -> None:
    """The paper's figure 4: a line joins the variants that differ in L1 alone."""
    lines = defaultdict(list)
    for row in [*report["variants"], *filter(None, [report["one_sample"]])]:
        lines[row.get("variant", "one sample").partition(" L1=")[0]].append(row)
    for name, rows in lines.items():
        rows.sort(key=lambda row: row.get("stage1_tokens") or 0)
        tokens = [row["policy_tokens"] for row in rows]
        points = [100 * row["accuracy"] for row in rows]
        [line] = axes.plot(tokens, points, "o-" if len(rows) > 1 else "o", label=name)
        for row, x, y in zip(rows, tokens, points, strict=True):
            low, high = row["accuracy_interval"]
            axes.vlines(x, 100 * low, 100 * high, color=line.get_color(), alpha=0.3)
            if len(rows) > 1:
                label = str(row["stage1_tokens"])
                axes.annotate(label, (x, y), (2, 5), textcoords="offset points", fontsize=7)
    axes.set(xlabel="Tokens sampled for a problem", ylabel="Accuracy, % (95% interval)")
    axes.set_title(f"Accuracy against tokens, {report['problems']} problems")
    axes.legend(fontsize=8)


def _indicator(axes: Axes, report: Row) -> None:
    """The paper's figure 3."""
    levels, r = report["indicator"]["levels"], report["indicator"]["correlation"]
    for level in levels:
        point = level["indicator"], level["pass_at_1"]
        axes.scatter(*point, s=20 + 1200 * level["problems"] / report["problems"], color="C0")
        axes.annotate(
            str(level["problems"]), point, (0, 15), textcoords="offset points", ha="center"
        )
    axes.set(xlabel="Indicator (labels count problems)", ylabel="Mean pass@1", ylim=(-0.05, 1.1))
    axes.set_title("The indicator against pass@1" + ("" if r is None else f", r = {r:.2f}"))


def _latency(axes: Axes, report: Row) -> None:
    """The paper's table 3."""
    rows = report["variants"][::-1]
    names, policy = [row["variant"] for row in rows], [row["policy_seconds"] for row in rows]
    axes.barh(names, policy, label="Policy")
    axes.barh(names, [row["prm_seconds"] for row in rows], left=policy, label="PRM")
    axes.set(xlabel="Seconds for a problem", title="Latency")
    axes.legend()
