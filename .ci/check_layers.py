"""Check that no layer of the Cython core refers to a later one.

engine.pxi lists the layers in order. For each, this cythonizes the engine up to the end of that
layer, in a copy of the core that lacks the folders of all later layers. No C is compiled.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CORE = Path(__file__).parents[1] / "src" / "quadmix" / "_core"
CYTHON = [sys.executable, "-m", "cython", "-3", "-X", "infer_types=True,cdivision=True"]

preamble, *sections = re.split(r"^# Layer: ", (CORE / "engine.pxi").read_text(), flags=re.MULTILINE)
with tempfile.TemporaryDirectory() as folder:
    copy, source = Path(folder) / "core", preamble
    copy.mkdir()
    (copy / "__init__.py").touch()
    for section in sections:
        layer, _, lines = section.partition("\n")
        shutil.copytree(CORE / layer, copy / layer)
        # The engine cimports some files only through later layers, so each is named here.
        names = [path.stem for path in (copy / layer).glob("[!_]*.pxd")]
        source += lines + "".join(f"cimport core.{layer}.{name}\n" for name in names)
        (copy / "prefix.pyx").write_text(source)
        if subprocess.run([*CYTHON, "core/prefix.pyx"], cwd=folder, check=False).returncode:
            sys.exit(f"The layer {layer} does not compile without the layers after it.")
print(f"Each of the {len(sections)} layers uses only those before it.")
