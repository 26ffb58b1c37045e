"""Two spirals: the perceptron stops at any boundary that fits, and the SVM finds the widest."""

import matplotlib.pyplot as plt
import numpy as np

from gpusvm import KernelPerceptron, TextbookSVC, plot

rng = np.random.default_rng(0)
radius, y = np.sqrt(rng.uniform(0.01, 1, 2400)), np.arange(2400) % 2
arm = (2 * y - 1) * radius * np.exp(3j * np.pi * radius)
X = np.column_stack([arm.real, arm.imag]) + rng.normal(0, 0.035, (2400, 2))
training, held_out = (X[:400], y[:400]), (X[400:], y[400:])

kernels = {
    "RBF": {"kernel": "rbf", "gamma": 20},
    "polynomial": {"kernel": "poly", "degree": 9, "gamma": 1, "coef0": 1},
}
figure, rows = plt.subplots(2, 3, figsize=(14, 9), layout="constrained")
scores = {}
for (kernel_name, kernel), (*axes, curves) in zip(kernels.items(), rows, strict=True):
    models = {
        "perceptron": KernelPerceptron(history=True, random_state=0, **kernel),
        "SVM": TextbookSVC(C=10, selection="second-order", history=True, **kernel),
    }
    for (name, model), ax in zip(models.items(), axes, strict=True):
        model.fit(*training, eval_set=held_out)
        title = f"{name}, {kernel_name} kernel"
        scores[title] = model.score(*training), model.score(*held_out)
        print("{}: {:.1%} of the training set, {:.1%} held out".format(title, *scores[title]))
        plot.decision_regions(model, *training, ax).set_title(title)
        plot.training_curves(model, curves, label=name).set_title(f"{kernel_name} kernel")
plt.show()
