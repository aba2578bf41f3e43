"""Estimate walking speed from cadence, slope and height, and test on new people.

    python examples/walking_speed.py [walks.csv]

The file has a row for each walk: `subject`, `cadence` (steps a minute), `slope` (percent), `height`
(metres) and `speed` (metres a second). Without one, the walks are simulated, and the results say
nothing about real people.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from fastml.linear_model import Lasso, LinearRegression
from fastml.model_selection import cross_validate_report
from fastml.neural_network import MLPRegressor

COLUMNS = ["cadence", "slope", "height"]


def simulated_walks(n_subjects: int = 60, walks: int = 20) -> pd.DataFrame:
    """Speed is cadence times step length, which grows with height and shrinks on any slope."""
    rng, subject = np.random.default_rng(0), np.arange(n_subjects).repeat(walks)
    height, style = rng.normal([1.72, 1], [0.09, 0.025], (n_subjects, 2))[subject].T
    cadence, slope = rng.uniform([85, -15], [130, 15], (len(subject), 2)).T
    step = 0.41 * height * style * (cadence / 110) ** 0.5 * (1 - 0.0008 * slope**2)
    speed = rng.normal(cadence / 60 * step, 0.03)
    return pd.DataFrame(
        {"subject": subject, "cadence": cadence, "slope": slope, "height": height, "speed": speed}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", nargs="?")
    path = parser.parse_args().csv
    walks = pd.read_csv(path) if path else simulated_walks()
    source = f"from {path}" if path else "simulated"
    print(f"{len(walks)} walks of {walks['subject'].nunique()} subjects, {source}\n")

    quadratic = make_pipeline(
        StandardScaler(),
        PolynomialFeatures(2, include_bias=False),
        SelectFromModel(Lasso(alpha=0.005)),
        LinearRegression(),
    )
    network = MLPRegressor(
        hidden_layer_sizes=(32,), learning_rate_init=0.01, max_iter=1_000, random_state=0
    )
    models = {
        "linear": LinearRegression(),
        "quadratic": quadratic,
        "neural network": make_pipeline(StandardScaler(), network),
    }
    for name, model in models.items():
        found = cross_validate_report(model, walks[COLUMNS], walks["speed"], walks["subject"])
        print(f"{name:<15}{found.report}")
    quadratic.fit(walks[COLUMNS], walks["speed"])
    print("\nThe terms that the lasso keeps:", ", ".join(quadratic[:-1].get_feature_names_out()))


if __name__ == "__main__":
    main()
