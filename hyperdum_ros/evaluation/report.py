"""The replay's page: one file that opens offline."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from hyperdum_ros.evaluation.history import History
from hyperdum_ros.frame import DEGRADED_ABOVE
from hyperdum_ros.messages.names import sensor_names
from hyperdum_ros.messages.palette import CLASS_RGB, OTHER_RGB, SHOWN_SCORE, STATE_RGB

PLOT_LEFT, PLOT_RIGHT = 0.04, 0.98  # of the chart's width; the page lays its cursor over them
MAX_EPISODES = 20  # listed for one sensor


def timeline(history: History) -> str:
    """Each sensor's uncertainty and weight over time, as base64 SVG."""
    names, times = sensor_names(history.states), np.array(history.times_s)
    height = 1.05 * len(names) + 0.5
    figure = Figure(figsize=(12, height))
    figure.subplots_adjust(PLOT_LEFT, 0.45 / height, PLOT_RIGHT, 1 - 0.27 / height, hspace=0.5)
    for axes, (topic, name) in zip(
        figure.subplots(len(names), sharex=True, squeeze=False)[:, 0], names.items(), strict=True
    ):
        for state in ("degraded", "missing"):
            spans = [(e["from_s"], e["to_s"] - e["from_s"]) for e in history.episodes(topic) if e["state"] == state]
            axes.broken_barh(spans, (-0.05, 1.1), color=tuple(np.array(STATE_RGB[state]) / 255), alpha=0.2)
        axes.axhline(DEGRADED_ABOVE, color="#94a3b8", linewidth=0.6, linestyle=":")
        axes.plot(times, history.uncertainty[topic], color="#0f172a", linewidth=1.5, label="uncertainty")
        axes.plot(times, history.weight[topic], color="#0284c7", linewidth=1.1, label="weight")
        axes.set(ylim=(-0.05, 1.05), yticks=[0, 0.5, 1], xlim=(0, max(times.max(), 0.1)))
        axes.set_title(name, loc="left", fontsize=10, fontweight="bold", pad=3, y=1)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, frameon=False, borderaxespad=0)
    figure.axes[-1].set_xlabel("seconds from the first frame", labelpad=1)
    file = io.BytesIO()
    figure.savefig(file, format="svg")
    return base64.b64encode(file.getvalue()).decode()


def write_report(path: Path, summary: dict[str, Any], history: History) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = pages.get_template("report.html").render(
        summary=summary,
        snapshots=history.snapshots,
        timeline=timeline(history),
        plot=(PLOT_LEFT, PLOT_RIGHT),
        class_colours=CLASS_RGB | {"unknown": OTHER_RGB},
        shown_score=SHOWN_SCORE,
        max_episodes=MAX_EPISODES,
    )
    path.write_text(page, encoding="utf-8", errors="replace")
