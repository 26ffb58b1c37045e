"""Generated data with the shape and difficulty of public sets, for where those are not at hand."""

import numpy as np

from bench.cases import Data


def like_a9a() -> Data:
    """As many rows of 14 skewed categories in 123 columns, and about as many support vectors."""
    random, n_rows = np.random.default_rng(0), 32_561
    levels = [5, 8, 5, 16, 5, 7, 14, 6, 5, 2, 2, 2, 5, 41]
    X = np.hstack(
        [np.eye(k)[random.choice(k, n_rows, p=random.dirichlet(np.full(k, 0.5)))] for k in levels]
    )
    score = X @ random.normal(size=X.shape[1])
    score = 2.2 * score / score.std() + random.logistic(size=n_rows)
    return X, score > np.quantile(score, 0.76)


def like_ijcnn1() -> Data:
    """As many rows of one category and 12 numbers, a tenth of them in a curved, rare class."""
    random, n_rows = np.random.default_rng(0), 49_990
    numbers = random.normal(size=(n_rows, 6)) @ random.normal(size=(6, 12)) * 0.06
    numbers += 0.02 * random.normal(size=numbers.shape)
    score = np.sin(4.5 * numbers[:, :4]).sum(axis=1) + 0.12 * random.normal(size=n_rows)
    return np.c_[np.eye(10)[np.arange(n_rows) % 10], numbers], score > np.quantile(score, 0.9)
