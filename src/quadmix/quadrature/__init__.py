"""Rules, grids, mixing laws, and the integration of any factors."""
