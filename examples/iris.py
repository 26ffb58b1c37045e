"""Iris by its sepals: an SVM, tuned on a grid, against three other classifiers."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from gpusvm import SVC, plot

iris = load_iris()
X, y = iris.data[:, :2], iris.target_names[iris.target]
search = GridSearchCV(SVC(), {"C": np.logspace(-2, 2, 5), "gamma": np.logspace(-2, 2, 5)}, cv=3)
models = {
    "SVM": search,  # tuned anew within each fold, so its score is as fair as the others
    "k-NN": KNeighborsClassifier(15),
    "logistic regression": LogisticRegression(),
    "random forest": RandomForestClassifier(30, random_state=0),
}

layout = [["SVM", "k-NN", "search"], ["logistic regression", "random forest", "search"]]
figure, axes = plt.subplot_mosaic(layout, figsize=(14, 8), layout="constrained")
scores = {name: cross_val_score(model, X, y).mean() for name, model in models.items()}
for name, model in models.items():
    title = f"{name}: {scores[name]:.1%} cross-validated"
    print(title)
    ax = plot.decision_regions(model.fit(X, y), X, y, axes[name])
    ax.set(title=title, xlabel=iris.feature_names[0], ylabel=iris.feature_names[1])
plot.search_heat_map(search, axes["search"]).set_title("the SVM's search")
plt.show()
