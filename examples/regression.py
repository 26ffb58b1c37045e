"""Support vector regression: only points on or outside the tube shape the curve."""

import matplotlib.pyplot as plt
import numpy as np

from gpusvm import SVR, NuSVR, plot

rng = np.random.default_rng(0)
X = rng.uniform(-3, 3, (120, 1))
y = np.sinc(X[:, 0]) + rng.normal(0, 0.08, 120)
models = {
    "SVR, ε = 0.05": SVR(epsilon=0.05, gamma=1),
    "SVR, ε = 0.2": SVR(epsilon=0.2, gamma=1),
    "NuSVR, ν = 0.2": NuSVR(nu=0.2, gamma=1),  # finds the ε that leaves about this share outside
}

figure, axes = plt.subplots(1, 3, figsize=(14, 4), sharey=True, layout="constrained")
for (name, model), ax in zip(models.items(), axes, strict=True):
    model.fit(X, y)
    title = f"{name}: {len(model.support_)} support vectors"
    print(f"{title}, R² = {model.score(X, y):.2f}")
    plot.svr_tube(model, X, y, ax).set_title(title)
plt.show()
