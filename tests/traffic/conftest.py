"""A model with known answers, and other people's programs, which `.ci/clients` installs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.traffic.calls import train_line


@pytest.fixture(scope="session")
def line(api):
    return train_line(api)


@pytest.fixture(scope="session")
def program():
    """`program("curl")` is its path."""
    return lambda name: shutil.which(name) or pytest.skip(f"needs {name} on the PATH")


@pytest.fixture(scope="session")
def python_clients():
    """The `bin` of an environment of their own, as they need older packages than fitline does."""
    if not os.environ.get("FITLINE_TEST_CLIENTS"):
        pytest.skip("needs openapi-python-client and tritonclient: set FITLINE_TEST_CLIENTS")
    return Path(os.environ["FITLINE_TEST_CLIENTS"]) / "bin"


@pytest.fixture
def run(tmp_path):
    """What a command prints. It runs in `tmp_path`, can import from there, and must succeed."""

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "no_proxy": "*"}
        result = subprocess.run(
            [*map(str, command)], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run
