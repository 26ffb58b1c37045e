"""The steps of a round, on each kind of hardware."""
