from contextlib import closing

import pytest

from app.store.connect import connect


@pytest.fixture
def database_url(request, tmp_path):
    """An empty database of the kind that `--database` names."""
    if request.config.getoption("--database") == "postgresql":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path}/fitline.db"


@pytest.fixture
def database(database_url):
    with closing(connect(database_url)) as database:
        yield database
