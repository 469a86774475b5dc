# This layer integrates any integrand: it finds the mode, builds grids and refines them.
