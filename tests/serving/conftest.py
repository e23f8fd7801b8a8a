from contextlib import closing
from functools import cache

import pytest

from tests.serving.databases import Database
from tests.serving.homes import HOMES, SPECS
from tests.support import train, upload


@pytest.fixture(scope="session")
def homes(api):
    return upload(api, HOMES)


@pytest.fixture(scope="session")
def model(api, homes):
    """`model("plain")` is the `name:version` of that entry of SPECS, trained when first needed."""
    return cache(lambda kind: train(api, homes, **{"target": "price"} | SPECS[kind])["model"])


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def database(request):
    database = Database(request.param)
    with closing(database.connection):
        yield database
