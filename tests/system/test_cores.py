import os
import subprocess
import sys

import pytest
import torch

from ltood.system import cores, device

OLD = "3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "3200000 100000"}, None),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000", "c/cpu.max": "1 100"}, 3),
        (OLD, {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        (OLD, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        (None, {}, None),
    ],
)
def test_the_quota_on_a_host_of_16_cores(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(cores, "visible_cores", lambda: 16)
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{one}": files[one] for one in files}}.items():
        if text:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
    assert cores.cpu_quota(tmp_path) == expected


def test_workers_and_thread_pools_follow_the_quota(cli, monkeypatch):
    for module in (cores, device):
        monkeypatch.setattr(module, "cpu_quota", lambda: 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    with device.worker_count() as workers:
        assert workers == 3
    for given, expected in (({}, "3"), ({"OMP_NUM_THREADS": "2"}, "2")):
        monkeypatch.setattr(os, "environ", given)
        cli("--version")
        assert given["OMP_NUM_THREADS"] == expected


AS_ON_MACOS = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from ltood.system import openmp

openmp.RUNTIMES_CLASH = True
load = openmp.import_module
openmp.import_module = lambda name: print("faiss" in sys.modules, os.environ["OMP_NUM_THREADS"]) or load(name)
import ltood.inference.model, torch

threads = ThreadPoolExecutor().submit(torch.get_num_threads).result()
print(os.environ["KMP_DUPLICATE_LIB_OK"], os.environ["OMP_NUM_THREADS"], threads)
"""


def test_on_macos_faiss_loads_after_torch_and_with_one_thread():
    variables = {name: value for name, value in os.environ.items() if name != "KMP_DUPLICATE_LIB_OK"}
    variables |= {"OMP_NUM_THREADS": "2", "MKL_DYNAMIC": "FALSE"}
    done = subprocess.run([sys.executable, "-c", AS_ON_MACOS], env=variables, capture_output=True, text=True)
    assert done.stdout.upper().split() == ["FALSE", "1", "TRUE", "2", "2"], done.stderr
