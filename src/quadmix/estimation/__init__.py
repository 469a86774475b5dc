"""This package maximises an objective, and draws inferences from the maximum."""
