"""One fit on several workers, each with a *shard* of the rows on a backend of its own.

The client runs the solver's loop and decides; the workers exchange coefficients and rows directly.
They are Dask actors (gpusvm/dask), or threads that each have one of this machine's GPUs.
"""
