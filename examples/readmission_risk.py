"""A clinical risk model, from a mixed table to a paper's tables and figures. The data is simulated.

It writes validation.png and odds_ratios.png in the current folder.
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fastml import plot
from fastml.inference import coefficient_table
from fastml.linear_model import LogisticRegression, LogisticRegressionCV
from fastml.model_selection import cross_validate_report

rng = np.random.default_rng(0)
patient = rng.integers(1500, size=4000)
age, frailty = rng.normal(65, 12, 1500)[patient], rng.normal(0, 0.7, 1500)[patient]
ward, hba1c = rng.choice(["cardiac", "medical", "surgical"], 4000), rng.normal(7, 1.2, 4000)
log_odds = 0.05 * (age - 65) + 0.5 * (hba1c - 7) - 0.8 * (ward == "surgical") + frailty - 1.5
y = np.where(log_odds + rng.logistic(size=4000) > 0, "readmitted", "home")
X = pd.DataFrame(
    {"age": age, "hba1c": np.where(rng.random(4000) < 0.1, np.nan, hba1c), "ward": ward}
)
print(f"{len(X)} stays of {len(set(patient))} patients, simulated")

encode = make_column_transformer(
    (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["age", "hba1c"]),
    (OneHotEncoder(drop="first"), ["ward"]),
    verbose_feature_names_out=False,
)
tuned = make_pipeline(encode, LogisticRegressionCV(scoring="neg_log_loss"))
model = CalibratedClassifierCV(tuned, cv=3)
full = cross_validate_report(model, X, y, patient, event="readmitted", refit=True)
by_age = cross_validate_report(LogisticRegression(), X[["age"]], y, patient, event="readmitted")
print(full.risk, full.risk.compare(by_age.risk), sep="\n\n")
print(full.risk.at(full.risk.threshold(sensitivity=0.8)))
print(full.final_estimator.predict_proba(X[:3]))

unpenalised = make_pipeline(encode, LogisticRegression(C=np.inf)).fit(X, y)
table = coefficient_table(unpenalised, X, y, groups=patient, event="readmitted")
print(table)

figure, axes = pyplot.subplots(2, 2, figsize=(9, 8.5), layout="constrained")
models = {"full": full, "age alone": by_age}
plot.roc_curve(models, ax=axes[0, 0])
plot.precision_recall_curve(models, ax=axes[0, 1])
plot.calibration_curve(full, ax=axes[1, 0])
plot.decision_curve(models, ax=axes[1, 1])
figure.savefig("validation.png")
plot.forest_plot(table).figure.savefig("odds_ratios.png")
