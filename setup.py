"""Compile the Cython core. Everything else about the package is in pyproject.toml."""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("src/quadmix/_core")
PLATFORM = sysconfig.get_platform()
WINDOWS = PLATFORM.startswith("win")
GCC_ON_WINDOWS = ("mingw", "cygwin", "msys")
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

# No -ffast-math and no -march=native: results keep IEEE semantics, and wheels run anywhere.
FLAGS = [] if WINDOWS else ["-O3", "-g0", "-fno-trapping-math", "-fno-math-errno", "-fno-wrapv"]
if not WINDOWS:
    FLAGS.append("-ffp-contract=fast")

# For testing: bounds checks, with AddressSanitizer and UBSan. See docs/architecture.md.
CHECKED = bool(os.environ.get("QUADMIX_CHECKED"))
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if CHECKED else []
if CHECKED:
    FLAGS += [*SANITIZERS, "-O1", "-g1"]

# The AVX engines need a build for x86-64 alone: a universal2 build would pass their flags to the
# compiler for Arm too. Windows gets none, since MSVC lacks vector types and GCC does not align the
# stack for AVX there.
TARGETS = PLATFORM.split("-")[-1:]
if PLATFORM.startswith("macosx") and os.environ.get("ARCHFLAGS"):
    TARGETS = os.environ["ARCHFLAGS"].replace("-arch", "").split()
BUILDS = {"baseline": []}
if TARGETS in (["x86_64"], ["amd64"]) and not (WINDOWS or PLATFORM.startswith(GCC_ON_WINDOWS)):
    BUILDS["avx2"] = ["-mavx2", "-mfma"]
    BUILDS["avx512"] = [*BUILDS["avx2"], "-mavx512f", "-mavx512dq", "-mavx512vl"]


def extension(name, flags=()):
    return Extension(
        f"quadmix._core.{name}",
        [(CORE / f"{name}.pyx").as_posix()],
        include_dirs=[CORE.as_posix()],
        extra_compile_args=[*FLAGS, *flags],
        extra_link_args=SANITIZERS,
        # Cython finds the .pxd and .pxi files that a module uses, but not this header.
        depends=[(CORE / "math" / "simd.h").as_posix()],
        define_macros=[] if FREE_THREADED else [("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=not FREE_THREADED,
    )


setup(
    ext_modules=cythonize(
        [
            *(extension(f"engine_{build}", flags) for build, flags in BUILDS.items()),
            extension("hermite"),
            extension("grouping"),
            extension("callbacks"),
            extension("small_arrays"),
            extension("cpu"),
        ],
        build_dir="build/checked" if CHECKED else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
            "infer_types": True,
            "auto_pickle": False,
            "freethreading_compatible": True,
        },
    ),
    options={
        "build_ext": {"parallel": os.cpu_count()},
        "build": {"build_base": "build/checked" if CHECKED else "build"},
        "bdist_wheel": {} if FREE_THREADED else {"py_limited_api": "cp311"},
    },
)
