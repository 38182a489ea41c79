"""Nothing else runs the benchmarks, so a change to the source could break them unseen."""

import subprocess
import sys

from tests.support.programs import ROOT


def test_every_suite_loads():
    ran = subprocess.run([sys.executable, "-m", "bench", "--help"], cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "--workload" in ran.stdout
