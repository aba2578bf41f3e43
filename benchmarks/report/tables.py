"""The generated sections of the page, each as Markdown."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from statistics import geometric_mean

from benchmarks.report.isolated import Figure
from benchmarks.report.ratios import OURS, counts, default, lead, peers_in, rival
from benchmarks.report.results import Results
from benchmarks.report.six import SIX
from benchmarks.report.studies import Study
from benchmarks.scaling import CORES

TITLES = {"numba": "Numba", "cython": "Cython", "sklearn": "scikit-learn", "reference": "NumPy"}
CORE = {  # by the prefixes of their cases
    "k-means": ("kmeans",),
    "mixtures": ("mixture",),
    "DBSCAN": ("dbscan",),
    "trees": ("tree",),
    "SVMs": ("svc", "svr"),
    "lasso": ("lasso",),
}
THREE = (*OURS, "sklearn")
MIN_SCALED_SECONDS = 0.1  # on one core; nobody waits for a shorter fit
NOISE_MEGABYTES = 2  # thread stacks and the allocator move a peak by about so much


def machine(results: Results) -> str:
    commands = ", then ".join(f"`{command}`" for command in results.commands)
    return textwrap.fill(
        f"Measured by {commands} on {results.machine}.", 110, break_on_hyphens=False
    )


def headline(results: Results) -> str:
    """Geometric means of the leads: of each core algorithm's fits, and of whole programs."""
    fits = results.study("fit")
    columns = {
        title: [study for name, study in fits.items() if name.startswith(prefixes)]
        for title, prefixes in CORE.items()
    } | {"whole programs, first run": list(results.study("first run").values())}

    def mean(studies: list[Study], over: Callable[[Study], str | None]) -> str:
        leads = [ratio for study in studies if (ratio := lead(study, over(study)))]
        return f"{geometric_mean(leads):.1f}x" if leads else ""

    rivals = {"the fastest other library": rival, "scikit-learn": lambda _: "sklearn"}
    return _table(
        ["lead over", *columns],
        ([name, *(mean(own, over) for own in columns.values())] for name, over in rivals.items()),
    )


def programs(results: Results) -> str:
    header = "program", "rows", "fastml", "scikit-learn", "oneDAL"
    return _table(
        [*header, "lead over scikit-learn", "over the fastest"],
        (
            [
                *_times(name, study, ("cython", "sklearn", "oneDAL")),
                _lead(study, "sklearn"),
                _lead(study, rival(study)),
            ]
            for name, study in results.study("first run").items()
        ),
    )


def fit(results: Results) -> str:
    header = "case", "rows", "Numba", "Cython", "scikit-learn", "other libraries"
    return _table(
        [*header, "lead over scikit-learn", "over the fastest"],
        (
            [
                *_times(name, study, THREE),
                ", ".join(f"{peer} {_seconds(study[peer])}" for peer in peers_in(study)),
                _lead(study, "sklearn"),
                _lead(study, rival(study)),
            ]
            for name, study in results.study("fit").items()
        ),
    )


def reference(results: Results, every_case: bool = False) -> str:
    """The page has the six, and the cases that have no other figure."""
    studies = {
        name: study
        for name, study in results.study("small").items()
        if "reference" in study and (every_case or name in SIX or name not in results.study("fit"))
    }
    return _duel(studies, ("cython", "numba", "reference"))


def predict(results: Results) -> str:
    return _duel(results.study("predict"), THREE)


def memory(results: Results) -> str:
    def cell(figure: Figure) -> str:
        return _seconds(figure) if figure.megabytes is None else f"{figure.megabytes:,.0f} MB"

    fits = {name: results.cases[name]["fit"] for name in results.study("predict")}
    return _table(
        ["case", "rows", *map(TITLES.get, THREE)],
        ([name, _rows(fit), *(cell(fit[way]) for way in THREE)] for name, fit in fits.items()),
    )


def growth(results: Results) -> str:
    return _change(results, "tenth", lambda tenth, whole: whole / tenth)


def threads(results: Results) -> str:
    return _change(results, "one thread", lambda one, every: one / every)


def first_call(results: Results) -> str:
    """A first call is in bold if it takes longer than the fastest rival's usual call."""

    def cell(ours: Figure | None, usual: Study) -> str:
        winner = rival(usual)
        lost = winner and counts(ours) and ours.seconds > usual[winner].seconds
        return f"**{_seconds(ours)}**" if lost else _seconds(ours)

    rows = []
    for name, calls in results.study("first call").items():
        usual = _usual(results, name)
        auto, *numba = (cell(calls.get(way), usual) for way in ("auto", "cold", "warm"))
        rows.append([name, _rows(calls), auto, _seconds(default(usual)), *numba])
    header = "case", "rows", "first call", "later calls", "Numba, cold cache", "Numba, warm cache"
    return _table(list(header), rows)


def many_cores(results: Results) -> str:
    """The fits that are long enough to wait for, and the geometric mean of their speed-ups."""
    fits = {
        name: found
        for name, found in results.scaling.items()
        if found.seconds >= MIN_SCALED_SECONDS
    }
    rows = [
        [
            name,
            _seconds(Figure(0, found.seconds)),
            *(f"{gain:.1f}x" for gain in found.speed_ups),
            f"{found.gil_share:.1%}",
        ]
        for name, found in sorted(fits.items())
    ]
    if fits:
        columns = zip(*(found.speed_ups for found in fits.values()), strict=True)
        means = (f"{geometric_mean(gains):.1f}x" for gains in columns)
        rows.append(["geometric mean", "", *means, ""])
    return _table(["case", "one core", *(f"{n} cores, simulated" for n in CORES), "GIL held"], rows)


def peak(results: Results) -> str:
    return _table(
        ["call", "work", "billions in a second", "limit", "share"],
        (
            [call, unit, f"{rate / 1e9:.3g}", f"{limit / 1e9:.3g}", f"{rate / limit:.0%}"]
            for call, unit, rate, limit in results.peak
        ),
    )


def losses(results: Results) -> str:
    rows = [*_slower(results), *_larger(results)]
    header = ["case", "in", "fastml", "the winner", "fastml needs"]
    return _table(header, rows) if rows else "fastml lost nowhere in this run."


def faults(results: Results) -> str:
    lines = [f"- {name} could not be set up." for name in results.failures] + [
        f"- {name}, {title}: {TITLES.get(way, way)} "
        + ("failed." if figure.seconds is None else "gave an answer that fails the check.")
        for name, title, way, figure in results.faults()
    ]
    return "\n".join(lines) or "Every run that finished passed its check."


SECTIONS = (
    machine,
    headline,
    losses,
    programs,
    fit,
    faults,
    predict,
    memory,
    growth,
    threads,
    many_cores,
    peak,
    first_call,
    reference,
)


def _slower(results: Results) -> Iterator[list[str]]:
    titles = {"fit": "fit", "predict": "predict", "one thread": "fit on one core"}
    titles["first run"] = "first run"
    for title, what in (titles | {"tenth": "fit of {} rows", "small": "fit of {} rows"}).items():
        for name, study in results.study(title).items():
            winner = rival(study)
            if (ratio := lead(study, winner)) and ratio < 1:
                yield _loss(name, what.format(_rows(study)), study, winner)


def _larger(results: Results) -> Iterator[list[str]]:
    for name, study in results.study("fit").items():
        ours, theirs = default(study).megabytes, study["sklearn"].megabytes
        if None not in (ours, theirs) and ours > theirs + max(NOISE_MEGABYTES, theirs / 10):
            more = f"{ours - theirs:,.0f} MB more"
            yield [name, "memory", f"{ours:,.0f} MB", f"scikit-learn {theirs:,.0f} MB", more]


def _loss(name: str, what: str, study: Study, winner: str) -> list[str]:
    ours, theirs = default(study), f"{TITLES.get(winner, winner)} {_seconds(study[winner])}"
    return [name, what, _seconds(ours), theirs, f"{ours.seconds / study[winner].seconds:.2f}x"]


def _usual(results: Results, name: str) -> Study:
    """The largest run of a case."""
    return results.cases[name].get("fit") or results.cases[name]["small"]


def _duel(studies: dict[str, Study], ways: tuple[str, ...]) -> str:
    return _table(
        ["case", "rows", *map(TITLES.get, ways), "lead"],
        ([*_times(name, study, ways), _lead(study, ways[-1])] for name, study in studies.items()),
    )


def _change(results: Results, title: str, ratio: Callable[[float, float], float]) -> str:
    """From the time in the study `title` to that of the usual fit."""

    def cell(before: Figure, after: Figure) -> str:
        exact = all(counts(figure) and not figure.over for figure in (before, after))
        change = f" ({ratio(before.seconds, after.seconds):.1f}x)" if exact else ""
        return f"{_seconds(before)} → {_seconds(after)}{change}"

    rows = []
    for name, study in results.study(title).items():
        usual = results.cases[name]["fit"]
        sizes = " → ".join(dict.fromkeys([_rows(study), _rows(usual)]))
        rows.append([name, sizes, *(cell(study[way], usual[way]) for way in THREE)])
    return _table(["case", "rows", *map(TITLES.get, THREE)], rows)


def _times(name: str, study: Study, ways: Iterable[str]) -> list[str]:
    return [name, _rows(study), *(_seconds(study.get(way)) for way in ways)]


def _rows(study: Study) -> str:
    return f"{next(iter(study.values())).rows:,}"


def _seconds(figure: Figure | None) -> str:
    if figure is None:
        return ""
    if figure.seconds is None:
        return "failed"
    if figure.over:
        return f"over {figure.seconds:g} s"
    time = figure.seconds
    shown = f"{time:.2f} s" if time >= 0.9995 else f"{1000 * time:.3g} ms"
    return f"{shown} (fails the check)" if figure.fault else shown


def _lead(study: Study, over: str | None) -> str:
    ratio = lead(study, over)
    if ratio is None:
        return ""
    shown = f"{'over ' * study[over].over}{ratio:.{1 if ratio >= 1 else 2}f}x"
    return shown if ratio >= 1 else f"**{shown}**"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
