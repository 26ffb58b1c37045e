"""The algorithms of the models that are there to be studied, not for speed."""
