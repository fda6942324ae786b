import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.skipif(
    not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="torch 2.9 cannot define a device in Python",
)
def test_the_gpu_tests_pass_on_a_simulated_device(tmp_path):
    words = [
        "-m",
        "pytest",
        "-q",
        "tests/gpu",
        "--device=sim",
        f"--basetemp={tmp_path}",
        "-p",
        "no:cacheprovider",
    ]
    done = subprocess.run(
        [sys.executable, *words], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 19
