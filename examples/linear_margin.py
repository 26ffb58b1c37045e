"""A linear SVM: the normal w of its boundary, and the margin of width 2 / |w|."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from gpusvm import SVC, plot

X, y = make_blobs(60, centers=[(-2, -1), (2, 1)], cluster_std=0.7, random_state=5)
model = SVC(kernel="linear", C=1000).fit(X, y)
w, b = model.coef_[0], model.intercept_[0]
width = 2 / np.linalg.norm(w)
print(f"w = {w.round(3)}, b = {b:.3f}, margin width = {width:.3f}")

ax = plot.decision_regions(model, X, y)
foot = -b * w / (w @ w)  # the point of the boundary that is nearest the origin
tip = foot + w / (w @ w)  # one unit of decision value further, on the margin
ax.annotate("", tip, foot, arrowprops={"arrowstyle": "->", "linewidth": 2})
ax.annotate("w / |w|²", tip, (8, -4), textcoords="offset points")
ax.set(aspect="equal", title=f"w = ({w[0]:.2f}, {w[1]:.2f}), margin width 2 / |w| = {width:.2f}")
plt.show()
