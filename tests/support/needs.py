"""What some tests need from the machine. Each skips with a reason where it is missing."""

import shutil
import sys

import psutil
import pytest
import scipy.io
import scipy.sparse

from tests.support.servers import ROOT


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs {name} in ../shared/data")
    return path


def real_matrix(name):
    return scipy.sparse.csr_array(scipy.io.mmread(shared_data(f"{name}.mtx")))


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


def linux():
    if sys.platform != "linux":
        pytest.skip("needs Linux")


def free_memory(gibibytes):
    linux()
    if psutil.virtual_memory().available < gibibytes << 30:
        pytest.skip(f"needs {gibibytes} GiB of free memory")
