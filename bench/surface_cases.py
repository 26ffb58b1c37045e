"""Seeded random cases that range over every model, kernel, shape and kind of data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize, scale

MODELS = ("SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR", "SVC")
_KERNELS = ("rbf", "linear", "poly", "sigmoid", "rbf")
_MOST_ENTRIES = 2e7
_MOST_WORK = 3e10  # rows² × (entries a row + 16); larger cases get classes that barely overlap


@dataclass(frozen=True)
class Draw:
    seed: int
    model: str
    params: dict[str, Any]
    rows: int
    features: int
    is_sparse: bool
    classes: int  # 0 unless it is a classifier
    is_rare: bool  # one class has about a thousandth of the rows
    is_sorted: bool
    dtype: str
    separation: float

    def __str__(self) -> str:
        traits = {"sparse": self.is_sparse, "rare class": self.is_rare, "sorted": self.is_sorted}
        words = [f"{self.rows} x {self.features}", self.dtype]
        words += [f"{self.classes} classes"] * bool(self.classes) + [k for k in traits if traits[k]]
        params = ", ".join(f"{name}={value}" for name, value in self.params.items())
        return f"#{self.seed} {self.model}({params}) {', '.join(words)}"

    def data(self) -> tuple[Any, Any]:
        rng, groups = np.random.default_rng(self.seed), max(self.classes, 2)
        labels = rng.permutation(np.arange(self.rows) % groups)
        if self.is_rare:
            labels[np.flatnonzero(labels == 0)[max(self.rows // 1000, 5) :]] = 1
        latent = rng.normal(size=(self.rows, 12))
        latent += (
            self.separation
            * rng.normal(size=(2 * groups, 12))[2 * labels + rng.integers(2, size=self.rows)]
            / 2
        )
        X = self._words(latent, rng) if self.is_sparse else self._readings(latent, rng)
        y = labels if self.classes else scale(np.sin(latent[:, 0]) + latent[:, 1:4].sum(axis=1) / 2)
        order = np.argsort(y, kind="stable") if self.is_sorted else slice(None)
        return X.astype(self.dtype)[order], y[order]

    def _readings(self, latent: Any, rng: np.random.Generator) -> Any:
        mixed = np.tanh(latent @ rng.normal(size=(12, self.features)) / 6)
        return scale(mixed + 0.1 * rng.standard_normal(mixed.shape, np.float32))

    def _words(self, latent: Any, rng: np.random.Generator) -> Any:
        """Each row draws words by a long-tailed law, from topics that its latent values choose."""
        rows = np.repeat(np.arange(self.rows, dtype=np.int32), _words_a_row(self.features))
        axis = rng.integers(12, size=len(rows))
        topic = 8 * axis + np.clip(latent[rows, axis] + 4, 0, 7).astype(int)
        words = (rng.zipf(1.2, len(rows)) + topic * 7919) % self.features
        counts = (np.ones(len(rows)), (rows, words.astype(np.int32)))
        return normalize(sparse.csr_matrix(counts, (self.rows, self.features)))


def _words_a_row(features: int) -> int:
    return min(features // 10, 80)


def draw(seed: int) -> Draw:
    rng, model = np.random.default_rng([seed, 1]), MODELS[seed % len(MODELS)]
    is_linear, is_sparse = model.startswith("Linear"), bool(rng.random() < 0.3)
    classes = int(rng.choice([2, 2, 2, 3, 10, 50, 200])) if model.endswith("SVC") else 0
    while True:
        rows = int(100 * 5000 ** rng.random())
        features = int(100 * 200 ** rng.random() if is_sparse else 2 * 10_000 ** rng.random())
        entries = _words_a_row(features) if is_sparse else features
        is_huge = not is_linear and rows**2 * (entries * (4 if is_sparse else 1) + 16) > _MOST_WORK
        easy = model == "SVC" and classes <= 3 and 8 <= entries <= 40 and not is_sparse
        size = rows * entries * (max(classes / 5, 1) if is_linear else 1)
        if rows >= 10 * classes and size <= _MOST_ENTRIES and (easy or not is_huge):
            break
    is_rare = model in ("SVC", "LinearSVC") and bool(rng.random() < 0.2)
    params: dict[str, Any] = (
        {} if is_linear else {"kernel": "rbf" if is_huge else rng.choice(_KERNELS).item()}
    )
    if "Nu" in model or model == "OneClassSVM":
        params["nu"] = float(rng.choice([0.3, 0.5] if model == "NuSVC" else [0.1, 0.5]))
    if model not in ("NuSVC", "OneClassSVM"):
        params["C"] = float(rng.choice([0.1, 1, 1, 10]))
    if classes and not is_linear and rng.random() < 0.25:
        params["probability"] = True
    traits = is_rare, bool(rng.random() < 0.3), str(rng.choice(["float32", "float64"]))
    separation = 5.0 if is_huge else float(rng.uniform(1, 3))
    return Draw(seed, model, params, rows, features, is_sparse, classes, *traits, separation)
