from importlib import import_module

import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def svmutil():
    module = import_module("libsvm.svmutil")
    with threadpool_limits(1, "openmp"):  # its threads crawl on a busy machine
        yield module
