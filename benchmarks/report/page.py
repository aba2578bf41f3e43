"""Writes the chart, and the sections of the page that lie between markers."""

import re
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.report.ratios import fastest, lead, peers_in
from benchmarks.report.results import Results
from benchmarks.report.tables import SECTIONS

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
README = PAGE.parents[1] / "README.md"  # which repeats the headline
CHART = "performance.png"
MARKED = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#d8d8d8"


def write_page(results: Results, folder: Path) -> None:
    sections = {section.__name__: section(results) for section in SECTIONS}

    def filled(file: Path) -> str:
        return MARKED.sub(
            lambda found: f"<!-- {found[1]} -->\n\n{sections[found[1]]}\n\n<!-- end -->",
            file.read_text(encoding="utf-8"),
        )

    (folder / PAGE.name).write_text(filled(PAGE), encoding="utf-8")
    if folder == PAGE.parent:
        README.write_text(filled(README), encoding="utf-8")
    chart(results).savefig(folder / CHART, dpi=110)


def chart(results: Results) -> Figure:
    """A line for each case, with the lead over scikit-learn and over the fastest peer."""
    fits = [item for item in results.study("fit").items() if lead(item[1], "sklearn")]
    fits.sort(key=lambda item: lead(item[1], "sklearn"))
    figure = Figure((8, 1.4 + 0.17 * len(fits)), layout="constrained")
    axes = figure.subplots()
    for y, (_, study) in enumerate(fits):
        peer = fastest(study, peers_in(study))
        for name, colour, marker in ("sklearn", BLUE, "o"), (peer, ORANGE, "D"):
            if ratio := lead(study, name):
                axes.plot(ratio, y, ">" if study[name].over else marker, color=colour, ms=5)
    for label, colour, marker in [
        ("scikit-learn", BLUE, "o"),
        ("the fastest other library", ORANGE, "D"),
        ("stopped at the time limit", "black", ">"),
    ]:
        axes.plot([], [], marker, color=colour, ms=5, label=label)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", ylim=(-1, len(fits)))
    axes.set_xlabel("time as a multiple of fastml's (left of the line, fastml loses)")
    axes.set_yticks(range(len(fits)), [name for name, _ in fits], fontsize=8)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params("x", top=True, labeltop=True)
    axes.tick_params("x", which="minor", labelbottom=False)
    axes.grid(color=GREY, linewidth=0.5)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
