"""Threads, signals, fork, and the builds."""

import json
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracles
import pytest
from scripts import output_of, run

import quadmix as qm

DATA = oracles.random_clusters(np.random.default_rng(0), "negative_binomial", "log", 600, 2)
MODEL, PARAMS = oracles.prepared(DATA)


def everything(workers):
    posterior = MODEL.posterior(PARAMS, order=7, workers=workers)
    derivatives = MODEL.derivatives(PARAMS, workers=workers)
    arrays = posterior.mean, posterior.cov, derivatives.per_cluster, derivatives.information
    return [derivatives.total, derivatives.gradient.tobytes(), *(a.tobytes() for a in arrays)]


def test_results_are_bit_identical_for_any_worker_count():
    serial = everything(1)
    for workers in (2, 3, 64, None):
        assert everything(workers) == serial


def test_one_model_serves_many_threads():
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(everything, [1, 2, None, 3] * 3)) == [everything(1)] * 12


def test_other_threads_run_during_an_evaluation():
    """Python is told never to switch threads, so only a release of the GIL lets this one in."""
    progress, interval = [], sys.getswitchinterval()

    def evaluate():
        progress.append("started")
        MODEL.loglik(PARAMS, order=150, workers=1)
        progress.append("finished")

    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=evaluate)
        thread.start()
        sum(range(300_000))
        thread.join(0.002)
        seen = list(progress)
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == ["started"]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize(
    ("clusters", "rows", "workers"), [(1, 20_000, 1), (500, 50, 1), (500, 50, 4)]
)
def test_ctrl_c_stops_an_evaluation_that_would_take_hours(clusters, rows, workers):
    script = f"""
        model, params = model_of({clusters}, {rows}, 4), qm.Parameters(cov=np.eye(4))
        before = model.loglik(params, order=3).total
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            model.loglik(params, order=125, workers={workers})
        except KeyboardInterrupt:
            print(model.loglik(params, order=3).total == before)
    """
    assert output_of(script) == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_work_after_fork():
    script = """
        model, params = model_of(3000, 10, 2), qm.Parameters(cov=np.eye(2))
        before = model.loglik(params, workers=2).total
        if os.fork() == 0:
            same = model.loglik(params, workers=2).total == before
            print(same, threading.active_count(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert output_of(script) == "True 2"


def test_a_thread_may_outlive_the_main_one():
    script = """
        model, params = model_of(3000, 10, 2), qm.Parameters(cov=np.eye(2))
        before = model.loglik(params, workers=2).total
        threading.Timer(0.3, lambda: print(model.loglik(params, workers=2).total == before)).start()
    """
    assert output_of(script) == "True"


def test_every_supported_build_can_be_forced_and_agrees():
    script = """
        found = model_of(50, 9, 2).derivatives(qm.Parameters(cov=np.eye(2)), order=9)
        print(qm.build_info().active, [found.total, *found.gradient.tolist()])
    """
    results = []
    for build in qm.build_info().supported:
        active, numbers = output_of(script, QUADMIX_BUILD=build).split(maxsplit=1)
        assert active == build
        results.append(json.loads(numbers))
    np.testing.assert_allclose(results, [results[-1]] * len(results), rtol=1e-10)


def test_only_the_builds_that_were_compiled_are_offered(tmp_path):
    without_avx = shutil.ignore_patterns("engine_avx*", "__pycache__")
    shutil.copytree(Path(qm.__file__).parent, tmp_path / "quadmix", ignore=without_avx)
    path = os.pathsep.join([str(tmp_path), *sys.path])
    script = "print(*qm.build_info().supported, qm.build_info().active)"
    assert output_of(script, PYTHONPATH=path, QUADMIX_BUILD="") == "baseline baseline"
    assert "QUADMIX_BUILD is 'avx2'" in run("", PYTHONPATH=path, QUADMIX_BUILD="avx2").stderr


def test_no_binary_depends_on_the_integers_of_scipys_lapack():
    """A module that calls SciPy's Cython interface fails to load if they have another width."""
    folder = Path(qm.__file__).parent / "_core"
    binaries = [*folder.glob("*.so"), *folder.glob("*.pyd")]
    assert binaries
    assert not [each for each in binaries if b"scipy.linalg.cython_" in each.read_bytes()]


VERSION_1 = "2:cpuset:/\n1:cpu,cpuacct:/docker/a\n0::/\n"


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/a/b\n", {"a/cpu.max": "400000 100000\n", "a/b/cpu.max": "800000 100000\n"}, 4),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        (None, {}, 64),
    ],
)
def test_a_quota_of_processor_time_limits_the_cores(
    memberships, files, cores, tmp_path, monkeypatch
):
    for name, text in (files | ({"memberships": memberships} if memberships else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("quadmix._cores._MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr("quadmix._cores._CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert qm._cores.usable_cores() == cores


def test_an_unknown_build_is_refused():
    assert "QUADMIX_BUILD is 'sse9'" in run("", QUADMIX_BUILD="sse9").stderr


def test_the_array_interface_loads_no_data_frame_library():
    script = """
        model_of(5, 3, 1).loglik(qm.Parameters(cov=1.0))
        heavy = {"pandas", "formulaic", "polars", "matplotlib", "scipy.stats", "dask"}
        print(sorted(heavy & set(sys.modules)))
    """
    assert output_of(script) == "[]"
