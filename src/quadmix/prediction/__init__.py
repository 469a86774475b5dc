"""This package predicts and simulates, by integrating over the effects."""
