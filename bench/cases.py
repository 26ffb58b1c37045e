"""The benchmark's data sets and parameters."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import maxabs_scale, minmax_scale, scale

Data = tuple[Any, Any]
_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_COMPRESSED = (".bz2", ".gz")


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    load: Callable[[], Data]  # raises FileNotFoundError if the data is not at hand
    params: dict[str, Any] = field(default_factory=dict)
    kind: str = "SVC"


class Folder:
    """LIBSVM-format files, plain or compressed, by the name that the LIBSVM site gives them."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        files = sorted(each for each in path.iterdir() if each.is_file()) if path else []
        self.files = {
            each.stem if each.suffix in _COMPRESSED else each.name: each for each in files
        }

    def read(self, name: str) -> Data:
        if name not in self.files:
            raise FileNotFoundError(name)
        try:
            return datasets.load_svmlight_file(self.files[name])
        except ValueError as error:
            raise ValueError(f"{self.files[name]} is not in LIBSVM format: {error}") from error

    def dense(self, name: str) -> Data:
        X, y = self.read(name)
        return X.toarray(), y

    def scaled(self, name: str) -> Data:
        X, y = self.dense(name)
        return minmax_scale(X, (-1, 1)), y

    def standardised(self, name: str) -> Data:
        X, y = self.dense(name)
        return scale(X), scale(y)

    def forest(self, n_rows: int | None = None) -> Data:
        """Class 2 against the rest or, of the first rows, all seven classes."""
        X, y = self.dense("covtype")
        return (X, y == 2) if n_rows is None else (X[:n_rows], y[:n_rows])

    def news(self, binary: bool) -> Data:
        X, y = self.read("news20-counts")
        return TfidfTransformer().fit_transform(X), y <= 10 if binary else y

    @property
    def has_fashion(self) -> bool:
        return "train-images-idx3-ubyte" in self.files or _DEBIAN_FASHION.exists()

    def fashion(self, binary: bool) -> Data:
        def first_rows(name: str, header: int, width: int) -> Any:
            folder = self._path if self._path and name in self.files else _DEBIAN_FASHION
            with gzip.open(folder / f"{name}.gz") as file:
                return np.frombuffer(file.read(header + 20_000 * width), np.uint8, offset=header)

        X = first_rows("train-images-idx3-ubyte", 16, 784).reshape(-1, 784) / np.float32(255)
        y = first_rows("train-labels-idx1-ubyte", 8, 1)
        return X, np.isin(y, [0, 3, 4, 7, 8]) if binary else y

    def unknown(self, name: str) -> Data:
        X, y = self.read(name)
        X = maxabs_scale(X)
        return X.toarray() if X.shape[1] <= 5000 else X, y


def generated(rows: int, features: int, classes: int = 2, separation: float = 1.0) -> Data:
    informative = min(max(features // 8, 6), 40)
    options = {"n_informative": informative, "n_classes": classes, "class_sep": separation}
    return datasets.make_classification(rows, features, **options, random_state=0)


def _noisy() -> Data:
    X, y = datasets.make_classification(100_000, 28, n_informative=12, flip_y=0.05, random_state=0)
    return scale(X), y


def _bundled(name: str) -> Data:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return scale(X), scale(y) if name == "diabetes" else y


# Files that the cases below use, or that belong with them.
_KNOWN = ("a9a", "w8a", "ijcnn1", "skin", "letter", "usps", "shuttle", "cadata", "cpusmall")
_KNOWN_PREFIXES = ("covtype", "news20-counts", "train-images-idx3", "train-labels-idx1", "t10k-")


def all_cases(path: Path | None) -> list[Case]:
    folder = Folder(path)
    a9a, ijcnn1 = partial(folder.dense, "a9a"), partial(folder.dense, "ijcnn1")
    letter, topics = partial(folder.scaled, "letter"), partial(folder.news, False)
    cadata, cpusmall = (partial(folder.standardised, name) for name in ("cadata", "cpusmall"))
    others = [
        name
        for name in folder.files
        if name not in _KNOWN and not name.startswith(_KNOWN_PREFIXES) and not name.endswith(".t")
    ]
    return [
        Case("binary", "a9a", a9a, {"C": 1, "gamma": 0.05}),
        Case("binary", "a9a-C100", a9a, {"C": 100, "gamma": 0.5}),
        Case("binary", "w8a", partial(folder.dense, "w8a"), {"C": 5, "gamma": 0.05}),
        Case("binary", "ijcnn1", ijcnn1, {"C": 32, "gamma": 2}),
        Case("binary", "skin", partial(folder.scaled, "skin")),
        Case("binary", "fashion-2", partial(folder.fashion, True), {"C": 10, "gamma": 0.01}),
        Case("family", "letter", letter, {"C": 16, "gamma": 4}),
        Case("family", "usps", partial(folder.dense, "usps"), {"C": 10}),
        Case("family", "shuttle", partial(folder.scaled, "shuttle"), {"C": 2048, "gamma": 8}),
        Case("family", "fashion-10", partial(folder.fashion, False), {"C": 10}),
        Case("family", "cadata-svr", cadata, {"C": 10}, "SVR"),
        Case("family", "cpusmall-nusvr", cpusmall, {"C": 10}, "NuSVR"),
        Case("family", "ijcnn1-nusvc", ijcnn1, {"nu": 0.1, "gamma": 2}, "NuSVC"),
        Case("family", "ijcnn1-oneclass", ijcnn1, {"nu": 0.1}, "OneClassSVM"),
        Case("family", "ijcnn1-linear", ijcnn1, {"kernel": "linear"}),
        Case("hard", "covtype", folder.forest, {"C": 32, "gamma": 32}),
        Case("hard", "covtype-7", partial(folder.forest, 40_000), {"C": 32, "gamma": 32}),
        Case("large", "covtype-wide", folder.forest, {"C": 100, "gamma": 2}),
        Case("large", "100k-x-28", _noisy, {"C": 10}),
        Case("sparse", "news20-2", partial(folder.news, True), {"C": 4, "gamma": 0.5}),
        Case("sparse", "news20-20", topics, {"kernel": "linear"}),
        Case("linear", "a9a-linearsvc", a9a, kind="LinearSVC"),
        Case("linear", "news20-linearsvc", topics, kind="LinearSVC"),
        Case("linear", "letter-linearsvc", letter, kind="LinearSVC"),
        *(
            Case(
                "small", name, partial(_bundled, name), kind="SVR" if name == "diabetes" else "SVC"
            )
            for name in ("iris", "wine", "breast_cancer", "digits", "diabetes")
        ),
        Case("generated", "30k-x-16", partial(generated, 30_000, 16), {"C": 10}),
        Case("generated", "20k-x-100", partial(generated, 20_000, 100)),
        Case("generated", "8k-x-1000", partial(generated, 8_000, 1000, separation=3), {"C": 10}),
        Case("generated", "15k-x-64-8-classes", partial(generated, 15_000, 64, 8, 2)),
        *(Case("files", name, partial(folder.unknown, name)) for name in others),
    ]
