"""Screen for diabetes from a few measurements, and see what each model finds and misses.

    python examples/diabetes_screening.py [patients.csv] [--zero-is-missing glucose bmi]

The file has a row for each patient: numeric measurements, and the diagnosis in `target`. Without
one, the patients are simulated, and the results say nothing about real people.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml.feature_selection import SequentialSelector, information_gain
from fastml.linear_model import LogisticRegression
from fastml.model_selection import cross_validate_report
from fastml.naive_bayes import GaussianNB
from fastml.tree import C45Classifier


def simulated_patients(n: int = 800) -> pd.DataFrame:
    """Risk rises with glucose, BMI and age. Pulse and height play no part."""
    rng = np.random.default_rng(0)
    bmi, age = rng.normal(30, 6, n), rng.uniform(21, 75, n)
    glucose = rng.normal(75 + 1.2 * bmi, 25)
    risk = 0.05 * glucose + 0.1 * bmi + 0.04 * age + rng.logistic(size=n)
    return pd.DataFrame(
        {
            "glucose": glucose.round(),
            "bmi": np.where(rng.random(n) < 0.05, np.nan, bmi.round(1)),
            "age": age.round(),
            "pulse": rng.normal(72, 10, n).round(),
            "height": rng.normal(170, 9, n).round(),
            "target": np.where(risk > 11.5, "diabetes", "healthy"),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", nargs="?")
    parser.add_argument("--zero-is-missing", nargs="+", default=[], metavar="COLUMN")
    arguments = parser.parse_args()
    X = pd.read_csv(arguments.csv) if arguments.csv else simulated_patients()
    y = X.pop("target")
    X[arguments.zero_is_missing] = X[arguments.zero_is_missing].replace(0, np.nan)
    print(f"{len(X)} patients, {'from ' + arguments.csv if arguments.csv else 'simulated'}")

    print("\nWhat each measurement tells of the diagnosis, in bits:")
    print(pd.Series(information_gain(X, y), X.columns).sort_values(ascending=False).to_string())

    # Whatever learns from the data is inside a pipeline, so that no fold sees its test patients.
    # Balanced classes trade some specificity for the sensitivity that screening needs.
    logistic = LogisticRegression(class_weight="balanced")
    selecting = make_pipeline(
        SimpleImputer(strategy="median"),
        StandardScaler(),
        SequentialSelector(logistic, scoring="roc_auc"),
        logistic,
    )
    tree = C45Classifier(class_weight="balanced", max_leaf_nodes=6)  # takes missing values itself
    models = {
        "Logistic regression after forward selection": selecting,
        "Naive Bayes": make_pipeline(SimpleImputer(strategy="median"), GaussianNB()),
        "C4.5": tree,
    }
    for name, model in models.items():
        print(f"\n{name}\n{cross_validate_report(model, X, y)}")

    print("\nSelected on all patients:", *selecting.fit(X, y)[:-1].get_feature_names_out())
    print(f"\nThe tree's rules, with the classes weighted alike:\n{tree.fit(X, y).export_rules()}")


if __name__ == "__main__":
    main()
