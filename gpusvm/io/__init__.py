"""Data and model files. Nothing here imports scikit-learn."""
