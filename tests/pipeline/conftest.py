import shutil

import pytest
from filelock import FileLock
from tiny import save_tiny

from studies import call, tiny_params


@pytest.fixture(scope="session")
def built_once(tmp_path_factory, worker_id):
    """A tiny model, and the whole ladder on it after one `washout run`. Workers share them."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "built once"
    with FileLock(f"{folder}.lock"):
        if not (folder / "stderr").exists():
            call("washout", "init", folder / "study")
            (folder / "study" / "params.yaml").write_text(tiny_params(save_tiny(folder / "model")))
            done = call("washout", "run", "--dir", folder / "study")
            (folder / "stdout").write_text(done.stdout)
            (folder / "stderr").write_text(done.stderr)
    return folder


@pytest.fixture
def finished(built_once, tmp_path):
    """A copy of the finished study, free to be changed."""
    return shutil.copytree(built_once / "study", tmp_path / "my study")


@pytest.fixture
def fresh(tmp_path):
    """A study that has never run."""
    root = tmp_path / "study"
    root.mkdir()
    (root / "params.yaml").write_text(tiny_params(save_tiny(tmp_path / "model")))
    return root
