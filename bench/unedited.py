"""A scikit-learn script that knows nothing of gpusvm, to time under python and gpusvm run."""

from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

X, y = make_classification(8000, 100, n_informative=30, n_classes=3, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
grid = {"svc__C": [1, 10, 100], "svc__gamma": [0.003, 0.01]}
search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, n_jobs=2).fit(X_train, y_train)
print(search.best_params_, search.cv_results_["mean_test_score"].round(4))
print("test accuracy", search.score(X_test, y_test))
print("folds", cross_val_score(search.best_estimator_, X, y, n_jobs=2))
