"""Run a few lines in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import quadmix as qm
rng = np.random.default_rng(0)
def model_of(clusters, rows, effects):
    n = clusters * rows
    z = rng.normal(size=(n, effects))
    y, groups = rng.integers(0, 2, n), np.arange(n) // rows
    return qm.Model(qm.Outcome(y, None, z, groups, family="bernoulli"))
"""


def run(script, **environment):
    return subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


def output_of(script, **environment):
    done = run(script, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
