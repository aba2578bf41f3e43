"""Sort clinical texts into classes by their words.

    python examples/text_classification.py [texts.csv]

The file has the columns `text` and `target`. Without one, short notes are simulated, and the
results say nothing about real records.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectPercentile
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from fastml.feature_extraction.text import CountVectorizer
from fastml.feature_selection import information_gain
from fastml.linear_model import LogisticRegression
from fastml.model_selection import cross_validate_report
from fastml.naive_bayes import MultinomialNB

SYMPTOMS = {
    "heart": ["chest pain", "palpitations", "swollen ankles", "fainting", "breathlessness"],
    "lungs": ["coughing", "a cough", "wheezing", "fever", "breathlessness"],
    "stomach": ["nausea", "vomiting", "abdominal pain", "bloating", "fever"],
}


def simulated_notes(n: int = 900) -> pd.DataFrame:
    """A note reports two symptoms, mostly those of its class, and denies one of another class."""
    rng, notes = np.random.default_rng(0), []
    for organ in rng.choice(list(SYMPTOMS), n):
        others = [each for other in SYMPTOMS if other != organ for each in SYMPTOMS[other]]
        first, second = (
            rng.choice(SYMPTOMS[organ] if own else others) for own in rng.random(2) < 0.9
        )
        text = (
            f"Reports {first} and {second} for {rng.integers(2, 9)} days. No {rng.choice(others)}."
        )
        notes.append((text, organ))
    return pd.DataFrame(notes, columns=["text", "target"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", nargs="?")
    path = parser.parse_args().csv
    table = pd.read_csv(path) if path else simulated_notes()
    texts, y = table["text"], table["target"]
    print(f"{len(table)} texts, {'from ' + path if path else 'simulated'}")

    # Pairs of words tell "no fever" from "fever".
    words = CountVectorizer(stop_words="english", stemmer="english", ngram_range=(1, 2), min_df=3)
    best = SelectPercentile(information_gain, percentile=30)
    models = {
        "Naive Bayes": make_pipeline(words, best, MultinomialNB()),
        "Logistic regression": make_pipeline(words, best, MaxAbsScaler(), LogisticRegression()),
    }
    for name, model in models.items():
        print(f"\n{name}\n{cross_validate_report(model, texts, y)}")

    gains = pd.Series(
        information_gain(words.fit_transform(texts), y), words.get_feature_names_out()
    )
    print("\nThe terms that tell most:", ", ".join(gains.nlargest(10).index))


if __name__ == "__main__":
    main()
