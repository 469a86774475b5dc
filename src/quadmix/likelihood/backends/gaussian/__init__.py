"""This package integrates Gaussian rows in closed form, and reduces what the other rows need."""
