"""Tell activities from a wearable's raw signal, and test on people whom the model has never seen.

    python examples/activity_recognition.py [signal.csv] [--rate 20] [--seconds 5] [--precomputed]

The file has a row for each sample, in order of time: `subject`, the activity in `target`, and a
column for each channel. With --precomputed a row is a window, and the columns are its features.
Without a file the signal is simulated, and the results say nothing about real people.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.model_selection import LeaveOneGroupOut, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml.feature_extraction.signal import SignalFeatures, sliding_windows
from fastml.model_selection import cross_validate_report
from fastml.svm import SVC

# Steps a second, and how hard each shakes the device in m/s².
GAITS = {"rest": (0.3, 0.1), "walk": (1.8, 2.0), "stairs": (1.6, 2.5), "run": (2.7, 6.0)}


def simulated_signal(rate: float, n_subjects: int = 12, seconds: int = 90) -> pd.DataFrame:
    """Each subject has a pace and a vigour of their own, and wears the device at their own tilt."""
    rng, time, stretches = np.random.default_rng(0), np.arange(0, seconds, 1 / rate), []
    for subject in range(n_subjects):
        pace, vigour, tilt = rng.lognormal(0, 0.08), rng.lognormal(0, 0.2), rng.normal(0, 0.3)
        for activity, (steps, shake) in GAITS.items():
            vertical = 9.81 + vigour * shake * np.sin(2 * np.pi * pace * steps * time)
            axes = np.outer(vertical, [np.sin(tilt), np.cos(tilt)])
            stretch = pd.DataFrame(rng.normal(axes, 0.4), columns=["x", "z"])
            stretches.append(stretch.assign(subject=subject, target=activity))
    return pd.concat(stretches, ignore_index=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", nargs="?")
    parser.add_argument("--rate", type=float, default=20, help="samples a second")
    parser.add_argument("--seconds", type=float, default=5, help="the length of a window")
    parser.add_argument("--precomputed", action="store_true")
    arguments = parser.parse_args()
    if arguments.precomputed and not arguments.csv:
        parser.error("--precomputed needs a file")
    X = pd.read_csv(arguments.csv) if arguments.csv else simulated_signal(arguments.rate)
    y, subjects = X.pop("target"), X.pop("subject")

    if arguments.precomputed:
        features = SimpleImputer(strategy="median")
    else:
        size = round(arguments.rate * arguments.seconds)
        X, y, subjects = sliding_windows(X, size, size // 2, labels=y, groups=subjects)
        features = SignalFeatures(sampling_rate=arguments.rate)
    source = f"from {arguments.csv}" if arguments.csv else "simulated"
    print(f"{len(X)} windows of {len(np.unique(subjects))} subjects, {source}")

    model = make_pipeline(features, StandardScaler(), SVC(C=10))
    by_subject = cross_validate_report(model, X, y, subjects, cv=LeaveOneGroupOut())
    shuffled = cross_validate_report(
        model, X, y, cv=StratifiedKFold(10, shuffle=True, random_state=0)
    )
    print(f"\n{by_subject}\n")
    print(f"Accuracy by subject: {by_subject.report.accuracy:.1%}")
    print(f"Accuracy shuffled:   {shuffled.report.accuracy:.1%}")
    print("Shuffling flatters: it tests on people, and even on samples, that the model has seen.")


if __name__ == "__main__":
    main()
