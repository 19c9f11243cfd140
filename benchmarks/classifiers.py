"""Cross-validated accuracy of each classifier, beside scikit-learn's on the same folds.

    python -m benchmarks.classifiers

PPL_CORPUS names the corpus. Both tools get the same cells: a gap in a discrete column is a level
of its own, and one in a numeric column is the median of the training rows. scikit-learn gets
one-hot and standardised columns, and its default settings wherever ppl has no counterpart.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Perceptron
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import CategoricalNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import ppl
from benchmarks.harness import corpus

FOLDS = 10
COUNTERPARTS: dict[str, Callable[[], Any]] = {
    "naive-bayes": CategoricalNB,
    "logistic": lambda: LogisticRegression(max_iter=1000),
    "perceptron": lambda: Perceptron(random_state=0),
    "tree": lambda: DecisionTreeClassifier(random_state=0),
    "network": lambda: MLPClassifier((16,), max_iter=1000, random_state=0),
}


class Task(NamedTuple):
    rows: pd.DataFrame  # the class is the column y
    numeric: list[str]

    @property
    def discrete(self) -> list[str]:
        return [name for name in self.rows.columns if name not in ("y", *self.numeric)]


def tasks(folder: Path) -> dict[str, Task]:
    numeric = ["Age", "SibSp", "Parch", "Fare"]
    titanic = pd.read_csv(folder / "titanic_train.csv").rename(columns={"Survived": "y"})
    labels = titanic[["y", "Pclass", "Sex", "Embarked"]].fillna("gap").astype(str)
    votes = pd.read_csv(folder / "house-votes-84.data").replace("?", "gap")
    votes.columns = pd.Index(["y", *(f"vote{number}" for number in range(1, 17))])
    car = pd.read_csv(folder / "car.data", names=[*"abcdef", "y"], dtype=str)
    return {
        "Titanic": Task(labels.join(titanic[numeric]), numeric),
        "house-votes": Task(votes, []),
        "car": Task(car, []),
    }


def ppl_predictions(family: str, task: Task, train: pd.DataFrame, test: pd.DataFrame) -> Any:
    lines = [f"input {name} : real" for name in task.numeric]
    for name in (*task.discrete, "y"):
        levels = ", ".join(f'"{level}"' for level in sorted(set(task.rows[name])))
        is_modelled = name == "y" or family == "naive-bayes"
        lines.append(f"{'var' if is_modelled else 'input'} {name} : {{{levels}}}")
    if family == "naive-bayes":
        lines += ["y ~ ?", *(f"{name} | y ~ ?" for name in task.discrete)]
    else:
        lines.append(f"y | {', '.join(task.discrete + task.numeric)} ~ learn({family})")
    fitted = ppl.parse("\n".join(lines)).fit(train)
    return ppl.parse(str(fitted)).predict(test.drop(columns="y"), "y")  # as a saved file would


def peer_predictions(family: str, task: Task, train: pd.DataFrame, test: pd.DataFrame) -> Any:
    levels = [sorted(set(task.rows[name])) for name in task.discrete]
    if family == "naive-bayes":
        steps = [(OrdinalEncoder(categories=levels), task.discrete)]
        model = CategoricalNB(min_categories=list(map(len, levels)))
    else:
        steps = [
            (OneHotEncoder(categories=levels), task.discrete),
            (StandardScaler(), task.numeric),
        ]
        model = COUNTERPARTS[family]()
    pipeline = make_pipeline(make_column_transformer(*steps, sparse_threshold=0), model)
    return pipeline.fit(train, train["y"]).predict(test)


def accuracy(predictions: Callable[..., Any], family: str, task: Task) -> float:
    right = 0
    splitter = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    for kept, held_out in splitter.split(task.rows, task.rows["y"]):
        rows = task.rows.fillna(task.rows.iloc[kept][task.numeric].median())
        train, test = rows.iloc[kept], rows.iloc[held_out]
        right += (np.asarray(predictions(family, task, train, test)) == test["y"].to_numpy()).sum()
    return 100 * right / len(task.rows)


def main() -> None:
    warnings.simplefilter("ignore")
    print("| Data | Classifier | ppl, % | scikit-learn, % | Difference |\n|---|---|--:|--:|--:|")
    for name, task in tasks(corpus() / "data").items():
        for family in COUNTERPARTS:
            ours, peer = (accuracy(p, family, task) for p in (ppl_predictions, peer_predictions))
            print(
                f"| {name} | {family} | {ours:.1f} | {peer:.1f} | {ours - peer:+.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
