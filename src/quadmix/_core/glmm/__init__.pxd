# This layer integrates the likelihood of clustered rows, and takes its derivatives.
