from .engine_baseline import *  # noqa: F403
