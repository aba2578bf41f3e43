"""The rules by which a test is counted, and by which the list is held to what happened."""

import re
import tomllib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from conformance.witness import Seen

# What can become of a test. The first four use the public API, and make up the denominator.
HEADINGS = {
    "passed": "passed, and ran fastml's code",
    "wording": "failed only on the words of a message",
    "difference": "failed on a documented difference",
    "fault": "not as listed",
    "private": "needs a private name",
    "absent": "tests only what fastml does not have",
    "idle": "passed without fitting or predicting",
    "skipped": "skipped by scikit-learn",
}
PUBLIC = ("passed", "wording", "difference", "fault")

# The kinds of entry that may explain each outcome.
EXPLAINED_BY = {
    "passed": (),
    "passed without reaching fastml": ("private", "absent", "idle"),
    "failed on wording": ("wording", "difference"),
    "failed": ("difference", "private"),
}


@dataclass
class Run:
    """One test, as it went."""

    test: str  # such as "test_svm.py::test_precomputed[42]"
    seen: Seen = field(default_factory=Seen)
    other_words: list[str] = field(default_factory=list)
    status: str = "passed"  # or "failed" or "skipped", from pytest
    details: str = ""

    @property
    def outcome(self) -> str:
        if self.status != "passed":
            return self.status
        if self.other_words:
            return "failed on wording"
        return "passed" if self.seen.fastml_ran else "passed without reaching fastml"


class Entry(NamedTuple):
    kind: str
    reason: str
    deprecated: bool  # it needs an option that scikit-learn is removing
    test: str  # a function with all its cases, or with `[...]`, in which * is any text

    def covers(self, test: str) -> bool:
        pattern = re.escape(self.test).replace(r"\*", ".*")
        return bool(re.fullmatch(rf"{pattern}(\[.*\])?", test))


class Verdict(NamedTuple):
    kind: str  # a key of HEADINGS
    reason: str = ""
    deprecated: bool = False


class Listed:
    """The lines of listed.toml for one release of scikit-learn, and which have been used."""

    def __init__(self, text: str, release: str) -> None:
        groups = tomllib.loads(text)
        self.absent_estimators = set(groups.pop("absent_estimators", ()))
        self.entries = [
            Entry(kind, group["reason"], group.get("deprecated", False), test)
            for kind in groups
            for group in groups[kind]
            if _parts(group.get("since", "0"))
            <= _parts(release)
            <= _parts(group.get("until", release))
            for test in group["tests"]
        ]
        self.unused = {entry.test for entry in self.entries} | self.absent_estimators

    @classmethod
    def read(cls, release: str, file: str = "listed.toml") -> "Listed":
        return cls(Path(__file__).with_name(file).read_text(encoding="utf-8"), release)

    def entry_for(self, test: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.covers(test)), None)

    def judge(self, run: Run) -> Verdict:
        entry = self.entry_for(run.test)
        if run.seen.breaches:
            return Verdict("fault", run.seen.breaches[0])
        if run.outcome == "skipped":
            return Verdict("skipped")
        if entry is not None:
            self.unused.discard(entry.test)
            if entry.kind in EXPLAINED_BY[run.outcome]:
                return Verdict(entry.kind, entry.reason, entry.deprecated)
            return Verdict("fault", f"it {run.outcome}, but is listed as {entry.kind!r}")
        if not run.seen.others <= self.absent_estimators:
            return Verdict("fault", f"it fitted scikit-learn's {sorted(run.seen.others)}")
        self.unused -= run.seen.others
        if run.outcome == "passed":
            return Verdict("passed")
        if run.outcome == "passed without reaching fastml" and run.seen.others:
            return Verdict("absent")
        return Verdict("fault", f"it {run.outcome}, and is not listed")


def _parts(release: str) -> list[int]:
    """The major and the minor number of a release such as "1.10.2"."""
    return [int(part) for part in release.split(".")[:2]]


def summary(verdicts: dict[str, Verdict]) -> str:
    """The counts by file and by kind, and the reasons of the tests that did not pass."""
    lines, total = [], Counter(verdict.kind for verdict in verdicts.values())
    for file in dict.fromkeys(test.partition("::")[0] for test in verdicts):
        kinds = Counter(v.kind for test, v in verdicts.items() if test.startswith(f"{file}::"))
        lines.append(f"{kinds['passed']:6} of {sum(kinds[kind] for kind in PUBLIC):<4} {file}")
    lines.append("")
    for kind, heading in HEADINGS.items():
        lines.append(f"{total[kind]:6}  {heading}{'' if kind in PUBLIC else ' (not counted)'}")
        if kind == "difference":
            reasons = Counter(v.reason for v in verdicts.values() if v.kind == kind)
            lines += [f"{count:12}  {reason}" for reason, count in reasons.most_common()]
    public = sum(total[kind] for kind in PUBLIC)
    current = public - sum(verdict.deprecated for verdict in verdicts.values())
    lines.append("")
    for count, which in (public, "the public API"), (current, "it that need no deprecated option"):
        share = total["passed"] / (count or 1)
        lines.append(f"{total['passed']} of {count} tests of {which} pass: {share:.1%}")
    return "\n".join(lines)
