"""Backprop's default settings beside a GRU on recordings, and beside scikit-learn on tables.

Every score is on test data, for each seed. None of these sets chose a default, but for the
validation part of the spoken digits. The data is described in `public_data.py`.
"""

import argparse
import copy
import time
from pathlib import Path

import numpy as np
import torch
from public_data import archive, diamonds, keel, spoken_digits
from sklearn import ensemble, linear_model, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from spikewright.sklearn import SpikingClassifier, SpikingRegressor

WIDTH, LAYERS = 64, 2  # Backprop's own, for recordings.
RECORDINGS = "BasicMotions", "JapaneseVowels", "ItalyPowerDemand", "GunPoint"
TABLES = {
    "Diamonds, cut": lambda: diamonds("cut"),
    "MAGIC telescope": lambda: keel("magic"),
    "Letters": lambda: keel("letter"),
    "Diamonds, price (R²)": lambda: diamonds("price"),
}


class GRU(torch.nn.Module):
    """Of our width and depth. Its answer is the mean over time, and validation picks its epoch."""

    def __init__(self, seed: int, updates: int = 3600, shape: tuple = (WIDTH, LAYERS)) -> None:
        super().__init__()
        self.width, self.layers = shape
        self.seed, self.updates = seed, updates

    def forward(self, recordings: list) -> torch.Tensor:
        lengths = torch.tensor([len(each) for each in recordings])
        signal = self.gru(torch.nn.utils.rnn.pad_sequence(recordings))[0]
        present = torch.arange(len(signal))[:, None] < lengths
        return self.readout((signal * present[..., None]).sum(0) / lengths[:, None])

    def fit(self, X: list, y: np.ndarray) -> "GRU":
        torch.manual_seed(self.seed)
        self.scaler = StandardScaler().fit(np.hstack(X).T)
        self.classes, y = np.unique(y, return_inverse=True)
        self.gru = torch.nn.GRU(len(X[0]), self.width, self.layers, dropout=0.1 * (self.layers > 1))
        self.readout = torch.nn.Linear(self.width, len(self.classes))
        X, y = self._tensors(X), torch.tensor(y)
        rows = train_test_split(range(len(y)), test_size=0.2, stratify=y, random_state=self.seed)
        own, held = map(torch.tensor, rows)
        optimiser = torch.optim.AdamW(self.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, self.updates)
        best = np.inf, None
        for update in range(1, self.updates + 1):
            self._loss(X, y, own[torch.randperm(len(own))[:32]]).backward()
            torch.nn.utils.clip_grad_norm_(self.parameters(), 1.0)
            optimiser.step(), schedule.step(), optimiser.zero_grad()
            if update % (self.updates // 20) == 0:
                if (loss := self.eval()._loss(X, y, held).item()) < best[0]:
                    best = loss, copy.deepcopy(self.state_dict())
                self.train()
        self.load_state_dict(best[1])
        return self.eval()

    def score(self, X: list, y: np.ndarray) -> float:
        return float(np.mean(self.classes[self(self._tensors(X)).argmax(1).numpy()] == y))

    def _loss(self, X: list, y: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self([X[n] for n in rows]), y[rows])

    def _tensors(self, X: list) -> list:
        return [torch.tensor(self.scaler.transform(each.T), dtype=torch.float32) for each in X]


def operations(model) -> str:
    """For each sample: our synaptic operations, and a GRU's multiplications by a weight."""
    if isinstance(model, GRU):
        return f", {sum(e.numel() for e in model.parameters() if e.ndim > 1):,} operations"
    if agent := getattr(model, "agent_", None):
        return f", {agent.activity.synaptic_operations:,.0f} operations"
    return ""


def compare(name: str, makers: dict, split, seeds: int) -> None:
    for label, make in makers.items():
        scores, seconds = [], []
        for seed in range(seeds):
            (train, test), start = split(seed), time.perf_counter()
            model = make(seed).fit(*train)
            seconds.append(time.perf_counter() - start)
            scores.append(model.score(*test))
        each = ", ".join(f"{score:.3f}" for score in scores)
        cost = f"at most {max(seconds):.0f} s{operations(model)}"
        print(f"| {name} | {label} | {np.mean(scores):.3f} | {each} | {cost} |", flush=True)


def table_models(numeric: bool) -> dict:
    kind = "Regressor" if numeric else "Classifier"
    ours = SpikingRegressor if numeric else SpikingClassifier

    def scaled(model):
        model = make_pipeline(StandardScaler(), model)
        return TransformedTargetRegressor(model, transformer=StandardScaler()) if numeric else model

    linear = linear_model.Ridge() if numeric else linear_model.LogisticRegression(max_iter=1000)
    mlp = getattr(neural_network, f"MLP{kind}")
    boosting = getattr(ensemble, f"HistGradientBoosting{kind}")
    return {
        "Spikewright": lambda seed: ours(random_state=seed),
        "MLP": lambda seed: scaled(mlp(max_iter=500, random_state=seed)),
        "Boosting": lambda seed: boosting(random_state=seed),
        "Linear": lambda seed: scaled(linear),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["digits", "recordings", "tables"])
    parser.add_argument("--digits", type=Path, help="frames, lengths, digit and take, as .npz")
    parser.add_argument("--only", nargs="+", help="the models to run")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    def run(name, makers, split):
        chosen = {k: make for k, make in makers.items() if k in (options.only or makers)}
        compare(name, chosen, split, options.seeds)

    makers = {"Spikewright": lambda seed: SpikingClassifier(random_state=seed), "GRU": GRU}
    if options.part == "digits":
        run("Spoken digits", makers, lambda _: spoken_digits(options.digits))
    for name in RECORDINGS * (options.part == "recordings"):
        makers["GRU"] = lambda seed: GRU(seed, updates=1000)
        run(name, makers, lambda _, name=name: (archive(name, "TRAIN"), archive(name, "TEST")))
    for name, load in TABLES.items() if options.part == "tables" else ():
        (X, y), numeric = load(), "R²" in name

        def split(seed, X=X, y=y):
            parts = train_test_split(X, y, test_size=0.2, random_state=seed)
            return parts[::2], parts[1::2]

        run(name, table_models(numeric), split)


if __name__ == "__main__":
    main()
