"""What can be checked of docker-compose.yml with no Docker engine."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.services import clean_environment

COMPOSE = shutil.which("docker-compose")
pytestmark = pytest.mark.skipif(COMPOSE is None, reason="needs docker-compose on the PATH")


def configure(*arguments, **variables):
    return subprocess.run(
        [COMPOSE, "--env-file", os.devnull, *arguments, "config", "--format", "json"],
        cwd=Path(__file__).parent.parent,
        env=clean_environment() | variables,
        capture_output=True,
        text=True,
    )


def test_a_key_is_required():
    refusal = configure()
    assert refusal.returncode
    assert "FITLINE_API_KEYS" in refusal.stderr


def test_only_the_api_is_published_and_only_on_loopback():
    plain = json.loads(configure(FITLINE_API_KEYS="key").stdout)["services"]
    cluster = json.loads(configure("--profile", "cluster", FITLINE_API_KEYS="key").stdout)[
        "services"
    ]
    assert plain.keys() == {"api", "worker", "postgres"}
    assert cluster.keys() > {*plain, "objects", "scheduler", "dask-worker"}
    published = [
        (name, port["host_ip"]) for name, one in cluster.items() for port in one.get("ports", [])
    ]
    assert published == [("api", "127.0.0.1")]
