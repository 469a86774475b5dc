# Every build of the engine has the same interface.

from .engine_baseline import *  # noqa: F403
