"""Policy: the loop of rounds, shrinking, precision and stopping."""
