import os
import subprocess
import sys

import pandas as pd
import pytest

from app.client import Client
from tests.client.relay import Relay
from tests.services import clean_environment
from tests.support import houses, unique


@pytest.fixture(scope="session")
def client(service):
    with Client(service.url, key="") as client:
        yield client


@pytest.fixture(scope="session")
def houses_csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("client") / "houses.csv"
    pd.DataFrame(houses()).to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def dataset(client, houses_csv):
    return client.upload(houses_csv)


@pytest.fixture(scope="session")
def model(client, dataset):
    return client.train(dataset, "price", model=unique())


@pytest.fixture
def relay(service):
    with Relay(service.port) as relay:
        yield relay


@pytest.fixture
def relayed(relay):
    """A client whose answers pass through `relay`."""
    with Client(relay.url, key="") as client:
        yield client


@pytest.fixture
def environment(service):
    """For a process that calls the shared service, and finds our `fitline` and `python`."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return clean_environment() | {"FITLINE_URL": service.url, "PATH": path, "TERM": "xterm"}


@pytest.fixture
def spawn(environment):
    """Starts `fitline` with these arguments. Its streams are pipes unless they are given."""
    processes = []

    def start(*arguments, **streams):
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        command = [sys.executable, "-m", "app.cli", *map(str, arguments)]
        processes.append(subprocess.Popen(command, env=environment, text=True, **streams))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
