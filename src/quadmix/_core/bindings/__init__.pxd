# This layer has the engine's Python classes. They trust their arguments, which Python checks.
