# This layer says what a family's kernel provides, and has the loops that run any kernel.
