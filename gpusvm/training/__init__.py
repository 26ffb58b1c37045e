"""From labels to problems, and from solutions to predictions."""
