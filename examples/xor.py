"""No line separates XOR, and an RBF kernel does. Offered both, kernel learning picks RBF."""

import matplotlib.pyplot as plt
import numpy as np

from gpusvm import SVC, MultipleKernelSVC, plot

X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
y = (X[:, 0] > 0) ^ (X[:, 1] > 0)
kernels = [{"kernel": "linear"}, {"kernel": "rbf", "gamma": 2}]

figure, axes = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
scores = {}
for kernel, ax in zip(kernels, axes, strict=True):
    model, name = SVC(C=10, **kernel).fit(X, y), kernel["kernel"]
    scores[name] = model.score(X, y)
    plot.decision_regions(model, X, y, ax).set_title(f"{name}: {scores[name]:.1%} right")

weights = MultipleKernelSVC(kernels, C=10).fit(X, y).kernel_weights_
print(f"accuracy {scores}; learnt weights {weights.round(3)}")
plt.show()
