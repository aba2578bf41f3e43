"""The studies in examples/ run on their simulated data, and give the same from a file of it."""

import re
import runpy

import numpy as np
import pytest
from matplotlib import pyplot

from tests.support.helpers import ROOT


@pytest.fixture
def run(monkeypatch, capsys):
    def output(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return output


def simulated(name, function, *arguments):
    return runpy.run_path(str(ROOT / f"examples/{name}.py"))[function](*arguments)


def figures(pattern, output):
    return np.array(re.findall(pattern, output), float)


def assert_same_but_for_the_source(from_file, from_simulation):
    (file, results), (simulation, expected) = (
        from_file.split("\n", 1),
        from_simulation.split("\n", 1),
    )
    assert file.endswith(".csv")
    assert simulation.endswith("simulated")
    assert results == expected


def test_diabetes_screening(run, tmp_path):
    output = run("diabetes_screening")
    accuracies = figures(r"accuracy ([\d.]+)", output)
    assert len(accuracies) == 3
    assert accuracies.min() > 0.68
    assert re.search("Selected on all patients: glucose bmi age", output)

    simulated("diabetes_screening", "simulated_patients").fillna(0).to_csv(
        file := tmp_path / "patients.csv", index=False
    )
    from_file = run("diabetes_screening", file, "--zero-is-missing", "bmi")
    assert_same_but_for_the_source(from_file, output)


def test_activity_recognition(run, tmp_path):
    output = run("activity_recognition")
    by_subject, shuffled = figures(r"Accuracy .*: +([\d.]+)%", output)
    assert 75 < by_subject < shuffled

    signal, file = simulated("activity_recognition", "simulated_signal", 20), tmp_path / "raw.csv"
    signal.to_csv(file, index=False)
    assert_same_but_for_the_source(run("activity_recognition", file), output)

    signal.groupby(["subject", "target"]).std().to_csv(file)
    assert run("activity_recognition", file, "--precomputed").startswith(
        "48 windows of 12 subjects"
    )


def test_readmission_risk(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = run("readmission_risk")
    pyplot.close("all")
    auc, gain = figures(r"\nAUC +([+\d.]+)", output)
    assert 0.68 < auc < 0.75
    assert gain > 0.05
    assert "ward (against cardiac)" in output
    assert {file.name for file in tmp_path.iterdir()} == {"odds_ratios.png", "validation.png"}


def test_walking_speed(run, tmp_path):
    output = run("walking_speed")
    linear, quadratic, network = figures(r"RMSE ([\d.]+)", output)
    assert 0.03 < min(quadratic, network) <= max(quadratic, network) < 0.06 < linear
    assert "slope^2" in output

    simulated("walking_speed", "simulated_walks").to_csv(
        file := tmp_path / "walks.csv", index=False
    )
    from_file = figures(r"RMSE ([\d.]+)", run("walking_speed", file))
    assert from_file == pytest.approx([linear, quadratic, network], rel=0.05)


def test_text_classification(run, tmp_path):
    output = run("text_classification")
    bayes, logistic = figures(r"accuracy ([\d.]+)", output)
    assert min(bayes, logistic) > 0.8

    notes = simulated("text_classification", "simulated_notes")
    notes.to_csv(file := tmp_path / "notes.csv", index=False)
    assert_same_but_for_the_source(run("text_classification", file), output)
