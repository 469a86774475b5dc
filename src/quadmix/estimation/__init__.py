"""Maximum likelihood: the optimiser, inference, and prediction."""
