"""What can be checked of docker-compose.yml with no Docker engine."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from app.settings import Settings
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


def test_every_setting_reaches_the_api_and_the_worker():
    own = {"data_dir", "database_url", "api_keys", "predict_keys", "trainers"}
    given = {f"FITLINE_{name.upper()}": name for name in Settings.model_fields.keys() - own}
    password = "p@ss/w:rd%41#?"
    done = configure(
        FITLINE_API_KEYS="key", FITLINE_TRAINERS="5", FITLINE_DATABASE_PASSWORD=password, **given
    )
    services = {
        name: one["environment"] for name, one in json.loads(done.stdout)["services"].items()
    }
    for name in ("api", "worker"):
        assert services[name].items() >= given.items()
        assert services[name]["PGPASSWORD"] == services["postgres"]["POSTGRES_PASSWORD"] == password
        assert password not in services[name]["FITLINE_DATABASE_URL"]
    assert [services[name]["FITLINE_TRAINERS"] for name in ("api", "worker")] == ["0", "5"]
