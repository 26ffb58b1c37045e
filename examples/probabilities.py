"""Probabilities from Platt's sigmoid, and how well they hold on new points."""

import matplotlib.pyplot as plt
from sklearn.calibration import CalibrationDisplay
from sklearn.datasets import make_moons
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.metrics import log_loss

from gpusvm import SVC

X, y = make_moons(300, noise=0.35, random_state=0)
X_new, y_new = make_moons(5000, noise=0.35, random_state=1)
model = SVC(probability=True, random_state=0).fit(X, y)
loss = log_loss(y_new, model.predict_proba(X_new))
print(f"log loss on new points: {loss:.3f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
colours = {"cmap": "coolwarm", "vmin": 0, "vmax": 1}
shading = DecisionBoundaryDisplay.from_estimator(
    model, X, response_method="predict_proba", plot_method="pcolormesh", eps=0.3, ax=left, **colours
)
left.scatter(X[:, 0], X[:, 1], c=y, s=18, edgecolors="white", linewidths=0.6, **colours)
figure.colorbar(shading.surface_, label="probability of class 1")
CalibrationDisplay.from_estimator(model, X_new, y_new, n_bins=10, ax=right)
plt.show()
