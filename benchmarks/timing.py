"""What the benchmarks share: one thread for BLAS, a stopwatch, and Markdown tables.

Import this before NumPy.
"""

import os
import platform
import time
from pathlib import Path

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"):
    os.environ[variable] = "1"


def best_times(*functions, seconds=1.0, least=3):
    """The shortest time of each function. They take turns, so that drift hits all alike."""
    times = [[] for _ in functions]
    end = time.perf_counter() + seconds * len(functions)
    while len(times[0]) < least or time.perf_counter() < end:
        for function, own in zip(functions, times, strict=True):
            # Short calls repeat, so that they are not always timed on another's cold cache.
            turn_end = time.perf_counter() + 0.05
            while True:
                start = time.perf_counter()
                function()
                own.append(time.perf_counter() - start)
                if start + own[-1] > turn_end:
                    break
    return [min(own) for own in times]


def best_time(function, **options):
    return best_times(function, **options)[0]


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size or unit == "us":
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def print_table(header, rows):
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_machine():
    import quadmix as qm

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    processor = next(names, platform.processor())
    print(
        f"{processor}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"{qm.build_info().active} build"
    )
