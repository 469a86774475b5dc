# This layer serves models whose groupings are crossed, or nested more than two deep.
