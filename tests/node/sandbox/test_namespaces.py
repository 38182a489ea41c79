"""What the processes of one confinement have in common: overlays, and a network."""

import os
import subprocess
import sys

from tests.node.sandbox import namespaces_node
from tests.node.sandbox.support import as_user
from tests.support.programs import ROOT, need


async def test_processes_share_layers_and_loopback_with_no_other_task(tmp_path):
    need("nsenter")
    await namespaces_node.main(tmp_path)


def test_the_same_holds_for_an_ordinary_user(common_folder):
    need("nsenter")
    argv = as_user(61001, 61000, sys.executable, "-m", namespaces_node.__name__, common_folder)
    env = {"PATH": os.defpath, "HOME": str(common_folder)}
    ran = subprocess.run(argv, env=env, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
