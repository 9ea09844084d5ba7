import os
import subprocess
import sys

from hyperdum_ros.runtime.first_start import NOTICE

# It compiles three small kernels, and then waits for the other process to leave its mark.
START = """
import pathlib, time
import numpy as np
from hyperdum_ros.runtime.first_start import first_start
from hyperdum_ros.scene import beams, free_space
import marker

first_start().share([marker.leave_mark], threads=2)
free_space._mask_of(np.zeros(1, np.uint32), 1)
beams.index_of(np.uint32(1))
beams.row_of(np.float32(1))
while not beams.row_of.stats.cache_hits and not pathlib.Path("mark").exists():
    time.sleep(0.05)
"""


def test_only_a_start_that_compiles_says_so_and_gets_help(tmp_path):
    (tmp_path / "marker.py").write_text("def leave_mark():\n    open('mark', 'w').close()\n")
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }

    def start():
        command = [sys.executable, "-c", START]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True, timeout=300
        )

    assert start().stderr.count(NOTICE) == 1
    (tmp_path / "mark").unlink()
    assert NOTICE not in start().stderr
    assert not (tmp_path / "mark").exists()
