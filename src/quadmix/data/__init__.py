"""This package holds rows of data, and finds the clusters that they belong to."""
