"""A fit does not depend on the threads of BLAS, and leaves them as it found them."""

import os
import subprocess
import sys

SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
import hashlib
import numpy as np
from threadpoolctl import threadpool_info
import quadmix as qm

rng = np.random.default_rng(0)
x, groups = rng.normal(size=(6000, 130)), np.arange(6000) // 10
y = x[:, 0] + rng.normal(size=600)[groups] + rng.normal(size=6000)
model, before = qm.Model(qm.Outcome(y, x, None, groups, family="gaussian")), threadpool_info()
with ThreadPoolExecutor(3) as pool:
    fits = list(pool.map(lambda _: model.fit(se="sandwich", workers=1), range(3)))
    assert pool.submit(model.fit, fixed={"nothing": 0}).exception()
    assert threadpool_info() == before
print(*{hashlib.sha256(fit.cov).hexdigest() for fit in fits})
"""


def test_overlapping_fits_give_the_same_bits_and_restore_the_threads():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", SCRIPT], env=os.environ | {"OPENBLAS_NUM_THREADS": threads}
        ).split()
        for threads in "12"
    )
    assert len(first) == 1
    assert first == second
