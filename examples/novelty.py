"""Novelty detection: learn where normal points lie, and flag new points that lie elsewhere."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from gpusvm import OneClassSVM, plot

normal, _ = make_blobs(400, centers=[(-2, -1.5), (2, 1.5)], cluster_std=0.7, random_state=0)
strays = np.random.default_rng(0).uniform(-5, 5, (40, 2))
model = OneClassSVM(nu=0.05, gamma=0.2).fit(normal[:300])

kept, flagged = np.mean(model.predict(normal[300:]) == 1), np.mean(model.predict(strays) == -1)
title = f"{kept:.0%} of new normal points kept, {flagged:.0%} of strays flagged"
print(title)

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
plot.decision_regions(model, normal[:300], ax=left).set_title("training points")
truth = np.repeat([1, -1], [100, len(strays)])
plot.decision_regions(model, np.r_[normal[300:], strays], truth, right).set_title(title)
plt.show()
