"""This package integrates out effects whose groupings are crossed, or nested more than two deep.

The levels of the last grouping are its *clusters*, and the effects of all other levels are its
*coordinates*. A *component* is an independent set of both. docs/crossed.md gives the method.
"""
