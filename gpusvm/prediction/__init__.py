"""From a fitted model to its decision values, on whichever device suits them."""
