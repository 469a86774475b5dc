"""This is the compiled core. Importing it chooses a build of the engine; see engine.pxi."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from .cpu import supported_builds


class BuildInfo(NamedTuple):
    """This names the build of the engine in use, and those that can run here, fastest first."""

    active: str
    supported: tuple[str, ...]


def _choose_build() -> BuildInfo:
    # Some platforms compile only the baseline engine, whatever the processor can run.
    supported = tuple(
        build
        for build in supported_builds()
        if build == "baseline" or find_spec(f"{__name__}.engine_{build}")
    )
    active = os.environ.get("QUADMIX_BUILD") or supported[0]
    if active not in supported:  # Loading it could end the process with an illegal instruction.
        raise ImportError(
            f"QUADMIX_BUILD is {active!r}, but the builds that are installed and that this "
            f"processor runs are {', '.join(supported)}. Set it to one of those, or unset it."
        )
    return BuildInfo(active, supported)


_BUILD = _choose_build()

if TYPE_CHECKING:
    from . import engine_baseline as engine
else:
    engine = import_module(f"{__name__}.engine_{_BUILD.active}")

__all__ = ["BuildInfo", "build_info", "engine"]


def build_info() -> BuildInfo:
    """Tell which build of the engine is in use: ``"avx512"``, ``"avx2"`` or ``"baseline"``.

    The fastest one that was compiled and that the processor supports is chosen at import. To force
    another, set the environment variable ``QUADMIX_BUILD`` first.
    """
    return _BUILD
