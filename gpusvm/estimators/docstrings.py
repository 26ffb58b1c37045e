"""The text that public docstrings have in common, and the decorators that put it in.

An entry is a type, then a line break and the description. Defaults come from the signature.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

Entries = Mapping[str, str]

_PARAMETERS: Entries = {
    "C": """float
        The cost of a sample on the wrong side of the margin. A larger C follows the training set
        more closely, and takes longer.""",
    "nu": """float in (0, 1]
        At most this fraction of the samples violate the margin, and at least this fraction become
        support vectors.""",
    "epsilon": """float
        Half the width of the tube around the prediction, within which an error costs nothing.""",
    "kernel": """str or callable
        "rbf", "linear", "poly", "sigmoid", "laplacian", "chi2", "cosine", "intersection", "minmax",
        "tanimoto", "matern32" or "matern52". With "precomputed", X holds the kernel's values
        against the training samples. A callable gets two sets of rows and returns their matrix.
        On counts, "minmax" is the Tanimoto similarity of RDKit, and "tanimoto" is not.""",
    "degree": """int
        The power of the "poly" kernel, (gamma x·y + coef0) ** degree.""",
    "gamma": """float, "scale" or "auto"
        Multiplies the distance or inner product in the kernel, so a larger gamma makes an RBF
        kernel narrower. "auto" is 1 / n_features. "scale" also divides by the variance of X or, for
        "laplacian" and "chi2", by its mean absolute deviation.""",
    "coef0": """float
        The constant that the "poly" and "sigmoid" kernels add to gamma x·y.""",
    "tol": """float
        The KKT gap to solve to. A fit whose float64 gap exceeds twice this gives a
        ConvergenceWarning. Decision values are within tol of a float64 evaluation.""",
    "shrinking": """bool
        Whether to set aside the samples that seem settled. The optimum stays the same.""",
    "cache_size": """float or "auto"
        The most megabytes to spend on stored kernel values. "auto" is a quarter of the available
        host memory, or half of the free GPU memory.""",
    "verbose": """bool or int
        Whether to show a progress bar with the gap and the number of support vectors.""",
    "max_iter": """int
        The most SMO steps for each pair of classes or target, or -1 for no limit.""",
    "probability": """bool
        Whether to offer predict_proba. The fit then also calibrates a sigmoid for each pair of
        classes, by five-fold cross-validation.""",
    "class_weight": """dict, "balanced" or None
        A factor on the weights of each class's samples. "balanced" gives all classes equal say.""",
    "decision_function_shape": """ "ovr" or "ovo"
        Whether decision_function has a column for each class, or for each pair of classes.
        Training always goes by pairs.""",
    "break_ties": """bool
        Whether a tie in the pairs' votes goes to the class with the greatest decision value,
        rather than to the first. It needs decision_function_shape="ovr".""",
    "random_state": """int, RandomState or None
        Draws the folds for probability=True. Nothing else in the fit is random.""",
    "device": """ "auto", "cpu", "cuda", "cuda:N" or "cuda:all"
        Where to fit and predict. "auto" takes a GPU for jobs large enough to gain by one, and
        "cuda:all" as many of this machine's as a fit repays.""",
    "warm_start": """bool
        Whether to start from the last fit's coefficients. Its rows may have moved.""",
    "checkpoint": """path or None
        A file in which the fit saves its progress, and from which the same fit resumes.""",
    "history": """bool
        Whether to record training curves in ``history_``.""",
}

LINEAR_PARAMETERS: Entries = {
    "tol": """float
        How near the optimum to stop, as judged by the duality gap.""",
    "dual": """bool or "auto"
        Checked as in scikit-learn. It does not change the model.""",
    "fit_intercept": """bool
        Whether to fit an intercept, as the weight of one more, constant feature.""",
    "intercept_scaling": """float
        That feature's value. The larger it is, the less the intercept is penalised.""",
    "verbose": """int
        Whether to print the steps and the duality gap at the end.""",
    "random_state": """int, RandomState or None
        Only the solvers that are scikit-learn's own use it.""",
    "max_iter": """int
        The most Newton steps and passes of coordinate descent, for each class.""",
}

_ANY_MODEL: Entries = {
    "n_features_in_": """int
        The number of columns that X had in the fit.""",
    "device_": """str
        Where the fit ran: "cpu", "cuda:N", or several of those joined by commas.""",
}
_CLASSES: Entries = {
    "classes_": """ndarray of shape (n_classes,)
        The labels, sorted.""",
}
_VECTORS: Entries = {
    "support_": """ndarray of shape (n_vectors,)
        The support vectors' rows in the training set.""",
    "support_vectors_": """ndarray or sparse matrix of shape (n_vectors, n_features)
        Those rows, in float64. It is empty for a precomputed or callable kernel.""",
    "fit_status_": """int
        1 if the fit ended with a ConvergenceWarning, and otherwise 0.""",
    **_ANY_MODEL,
}
OPTIMUM: Entries = {
    "kkt_gap_": """float
        How far the model is from the optimum: the worst KKT gap of its problems, in float64.""",
    "dual_objective_": """float
        The dual objective, summed over its problems.""",
}
CLASSIFIER: Entries = {
    **_CLASSES,
    "dual_coef_": """ndarray or sparse matrix of shape (n_classes - 1, n_vectors)
        Each vector's coefficient against each other class, laid out as in scikit-learn.""",
    "intercept_": """ndarray of shape (n_classes * (n_classes - 1) / 2,)
        The constant of each pair of classes, in the order (0, 1), (0, 2), ..., (1, 2), ...""",
    "n_support_": """ndarray of shape (n_classes,)
        How many support vectors each class has. They are stored class by class.""",
    "n_iter_": """ndarray of shape (n_classes * (n_classes - 1) / 2,)
        The steps that each pair of classes took.""",
    **_VECTORS,
}
UNPAIRED: Entries = {
    "dual_coef_": """ndarray or sparse matrix of shape (n_outputs, n_vectors)
        The weight of each vector's kernel value. Each column of a 2-D y has an output.""",
    "intercept_": """ndarray of shape (n_outputs,)
        The constant of each output.""",
    "n_iter_": """int
        The SMO steps taken, by the output that took most.""",
    **_VECTORS,
    **OPTIMUM,
}
_LINEAR: Entries = {
    "n_iter_": """int
        The steps that max_iter counts, of the class that took most.""",
    **_ANY_MODEL,
}
LINEAR_CLASSIFIER: Entries = {
    **_CLASSES,
    "coef_": """ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        The weight of each feature, for each class against the rest.""",
    "intercept_": """ndarray of shape (n_classes,), or (1,) for two classes
        The constants; 0.0 without fit_intercept.""",
    **_LINEAR,
}
LINEAR_REGRESSOR: Entries = {
    "coef_": """ndarray of shape (n_features,)
        The weight of each feature.""",
    "intercept_": """ndarray of shape (1,)
        The constant; 0.0 without fit_intercept.""",
    **_LINEAR,
}

_ARGUMENTS: Entries = {
    "X": """array, sparse matrix or data frame of shape (n_samples, n_features)
        The samples. With a precomputed kernel, their values against the training samples.""",
    "y": """array of shape (n_samples,)
        The label or target of each sample.""",
    "sample_weight": """array of shape (n_samples,) or None
        A factor on the cost of each sample's error. A sample of weight zero takes no part.""",
    "eval_set": """tuple (X, y) or None
        Samples whose score is recorded in ``history_``. It needs history=True.""",
    "estimator": """estimator
        The model to fit. Those of gpusvm's kernel models share their kernel values.""",
    "groups": """array of shape (n_samples,) or None
        The group of each sample, for a splitter that keeps groups together.""",
    "cv": """int, splitter, iterable of splits or None
        The folds, as in scikit-learn. None means five, stratified for a classifier.""",
    "n_jobs": """int or None
        The processes for fits that cannot be shared. Shared ones already use all cores.""",
    "pre_dispatch": """int or str
        How many of those fits joblib queues at once.""",
    "verbose": """int
        Whether to show a bar that counts the fits.""",
    "scoring": """str, callable or None
        A scorer of scikit-learn's. None means the estimator's own ``score``.""",
    "params": """dict or None
        Passed to ``fit``, such as {"sample_weight": weights}.""",
    "ax": """matplotlib Axes or None
        Where to draw. None makes a new figure.""",
}
FITTED = """self
    The fitted estimator. If the fit fails, the estimator is left as it was."""
AXES = """matplotlib Axes
    The one that was drawn on."""

_EXAMPLES = "Examples\n--------\n"


def documented[Kind: type](attributes: Entries, **parameters: str) -> Callable[[Kind], Kind]:
    """Add the Parameters and Attributes sections to a class's docstring, before its Examples.

    ``parameters`` has the entries that are the class's own, or that differ from the common ones.
    """
    section = _section("Attributes", [_entry(*each) for each in attributes.items()])
    return lambda kind: _with_sections(kind, {**_ARGUMENTS, **_PARAMETERS, **parameters}, section)


def described[Function](returns: str = "", /, **arguments: str) -> Callable[[Function], Function]:
    """Add the Parameters and Returns sections to a function's docstring in the same way."""
    section = _section("Returns", [_entry("", returns)]) if returns else ""
    return lambda function: _with_sections(function, {**_ARGUMENTS, **arguments}, section)


def _with_sections(target: Any, entries: Entries, last_section: str) -> Any:
    if target.__doc__:  # python -OO drops them
        parameters = [
            _entry(
                name,
                entries[name],
                "" if each.default is each.empty else f", default={each.default!r}",
            )
            for name, each in inspect.signature(target).parameters.items()
            if name != "self"
        ]
        before, heading, after = inspect.cleandoc(target.__doc__).partition(_EXAMPLES)
        sections = _section("Parameters", parameters) + last_section
        target.__doc__ = f"{before.rstrip()}\n\n{sections}{heading}{after}"
    return target


def _section(title: str, entries: list[str]) -> str:
    return f"{title}\n{'-' * len(title)}\n" + "".join(entries)


def _entry(name: str, text: str, default: str = "") -> str:
    kind, description = text.split("\n", 1)
    description = textwrap.indent(textwrap.dedent(description), "    ")
    return f"{name}{' : ' * bool(name)}{kind.strip()}{default}\n{description}\n\n"
