"""Measure every case and write docs/performance.md, or print the cases with some prefixes."""

import argparse
import shlex
import sys
import time
from pathlib import Path

from benchmarks import peak
from benchmarks.case import Case
from benchmarks.cases import load_cases
from benchmarks.programs import PROGRAMS
from benchmarks.report import tables
from benchmarks.report.first_runs import first_run
from benchmarks.report.isolated import OWN_SECONDS, describe, measure
from benchmarks.report.page import PAGE, write_page
from benchmarks.report.results import Results, describe_machine
from benchmarks.report.six import SIX
from benchmarks.report.studies import first_calls, scaling_of, studies_of
from fastml.preprocessing import RowStandardizer

# One case for each family outside the six. Their compiling is timed last, while time remains.
FAMILIES = (
    "forest-28-columns",
    "neighbors-3d",
    "logistic",
    "pca-tall-d50-all",
    "nmf-d500-float64-k20",
    "naive-bayes-gaussian-fit-predict",
    "mlp-20-100-float64",
    "mean-shift",
    "spectral-2d",
    "c45-mixed",
    "rl-q-learning",
)
SCALED = "kmeans", "mixture", "dbscan", "tree", "forest", "svc", "svr", "lasso"  # on many cores
LAST_START = 22 * 60  # seconds into the run


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    add = parser.add_argument
    add("prefixes", nargs="*", help="print these cases, and write nothing")
    add("--merge", action="store_true", help="put them into the last results, and write the page")
    add("--rewrite", action="store_true", help="write the page from the last results")
    add("--scale", type=float, default=1, help="a trial on this share of the rows, in build/trial/")
    options = parser.parse_args(arguments)
    trial = options.scale != 1
    options.store = Path("build/trial" if trial else "build") / "benchmarks.json"
    options.folder = options.store.parent if trial else PAGE.parent
    options.writes = trial or options.merge or not options.prefixes
    cases = load_cases()
    for prefix in options.prefixes:
        if not any(name.startswith(prefix) for name in [*cases, "programs"]):
            parser.error(f"no case starts with {prefix!r}; there are {', '.join(cases)}")
    if not 0 < options.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    if (options.merge and not options.prefixes) or (options.rewrite and options.prefixes):
        parser.error("--merge needs prefixes, and --rewrite takes none")
    if (options.merge or options.rewrite) and not options.store.exists():
        parser.error(f"{options.store} does not exist: measure everything first")
    prefixes = tuple(options.prefixes or (SIX if trial else [""]))
    options.cases = [case for name, case in cases.items() if name.startswith(prefixes)]
    options.programs = list(PROGRAMS) if "programs".startswith(prefixes) else []
    return options


def run(results: Results, options: argparse.Namespace) -> None:
    started = time.monotonic()

    def done(what: str) -> None:
        print(f"{time.monotonic() - started:4.0f} s  {what}", file=sys.stderr, flush=True)
        if options.writes:
            results.save(options.store)

    def rows(case: Case) -> int:
        return max(case.rows, int(options.scale * case.large_rows)) if case.sklearn else case.rows

    RowStandardizer().fit_transform([[0.0, 1.0]])  # starts Numba once, for all forked processes
    for case in options.cases:
        results.cases.pop(case.name, None)
        results.failures.pop(case.name, None)
        try:
            results.cases[case.name] = studies_of(case, rows(case))
            if case.name.startswith(SCALED) and case.sklearn:
                results.scaling[case.name] = scaling_of(case, rows(case))
        except Exception as error:
            results.failures[case.name] = describe(error)
        done(case.name)
    for name in options.programs:
        study = first_run(name, int(options.scale * PROGRAMS[name].rows))
        results.cases[name] = {"first run": study}
        done(name)
    if not options.prefixes and options.scale == 1:
        results.peak = measure(lambda: peak.shares, 0, OWN_SECONDS, runs=1)[1]
    if options.writes and options.scale == 1:
        measured = {case.name: case for case in options.cases if case.name in results.cases}
        for name in (*SIX, *FAMILIES):
            if name in measured and (name in SIX or time.monotonic() - started < LAST_START):
                case = measured[name]
                results.cases[name]["first call"] = first_calls(case, rows(case))
                done(f"{name}, first call")


def main(arguments: list[str]) -> int:
    """The exit status is 1 if fastml failed in some case."""
    options = parse(arguments)
    kept = options.merge or options.rewrite
    results = Results.load(options.store) if kept else Results(describe_machine())
    if not options.rewrite:
        results.commands.append(shlex.join(["python", "-m", "benchmarks.report", *arguments]))
        run(results, options)
    if options.writes:
        write_page(results, options.folder)
        print(f"Wrote {options.folder / PAGE.name} from {options.store}.")
    else:
        if options.cases:
            print(tables.fit(results), tables.reference(results, every_case=True), sep="\n\n")
        if options.programs:
            print(tables.programs(results))
    for name, why in results.failures.items():
        print(f"{name}: {why}")
    failed = bool(results.failures)
    for name, title, way, figure in results.faults():
        print(f"{name}, {title}, {way}: {figure.fault}")
        failed |= way in ("numba", "cython", "auto", "cold", "warm")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
