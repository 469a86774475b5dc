"""Families, prepared outcomes, and the marginal likelihood of clustered data."""
