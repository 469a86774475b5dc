"""Predictions and simulations, which integrate over the effects."""
