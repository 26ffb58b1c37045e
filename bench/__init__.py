"""The benchmark: gpusvm beside its peers, judged by one independent scorer."""
