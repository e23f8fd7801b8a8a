"""Fixtures that start the real service. `--database postgresql` runs it on PostgreSQL."""

import os
import signal
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from threadpoolctl import threadpool_limits

from tests.services import Service, fresh_postgres_database

# Keeps the AWS SDK from asking a cloud's metadata address who we are.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_addoption(parser):
    parser.addoption(
        "--database",
        choices=["sqlite", "postgresql"],
        default="sqlite",
        help="what the service under test runs on; postgresql needs FITLINE_TEST_POSTGRES_URL",
    )
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_make_parametrize_id(val, argname):
    """An archive's bytes hold the time, and every worker must collect the same names."""
    return argname if isinstance(val, bytes) and not val.isascii() else None


def pytest_collection_modifyitems(items):
    """The longest tests go first, or one of them would run alone at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith(("tests/test_docs", "tests/training")))


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nSome tests were skipped, and --no-skips forbids that.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("--database") == "postgresql" and not os.environ.get(
        "FITLINE_TEST_POSTGRES_URL"
    ):
        raise pytest.UsageError("--database postgresql needs FITLINE_TEST_POSTGRES_URL")


def _required(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"needs {what}: set {variable}")
    return os.environ[variable]


@pytest.fixture(scope="session")
def reference():
    """The folder of outside data with known answers."""
    return Path(_required("FITLINE_REFERENCE_DATA", "the reference data"))


@pytest.fixture
def postgres_url():
    """A new, empty PostgreSQL database, whatever `--database` is."""
    server = _required("FITLINE_TEST_POSTGRES_URL", "a PostgreSQL server")
    with fresh_postgres_database(server) as url:
        yield url


@pytest.fixture(scope="session")
def s3_url():
    """A bucket, as FITLINE_STORAGE_URL takes it."""
    return _required("FITLINE_TEST_S3_URL", "an S3 server")


@pytest.fixture(scope="session", autouse=True)
def _temporary_folder():
    """Takes what killed services leave. Its path is short, as that of a socket must be."""
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", folder)
        yield


@pytest.fixture(scope="module", autouse=True)
def _one_blas_thread():
    """A trainer has one BLAS thread too. More would only spin against the other tests."""
    with threadpool_limits(1):
        yield


def _service_factory(config, folders, stack):
    def start(*arguments, **variables):
        environment = {"FITLINE_DATA_DIR": folders.mktemp("data"), **variables}
        # A test that names its own folder or database means to share or inspect it.
        names_a_store = {"FITLINE_DATA_DIR", "FITLINE_DATABASE_URL"} & variables.keys()
        if config.getoption("--database") == "postgresql" and not names_a_store:
            database = fresh_postgres_database(os.environ["FITLINE_TEST_POSTGRES_URL"])
            environment["FITLINE_DATABASE_URL"] = stack.enter_context(database)
        service = Service(arguments, environment, folders.mktemp("log") / "service.log")
        stack.callback(service.close)
        service.start()
        return service

    return start


@pytest.fixture
def start_service(request, tmp_path_factory):
    """Starts a service of the test's own: `start_service("--workers", "2", FITLINE_TRAINERS=1)`.

    `start_service(**other.environment)` is a replica of `other`, and
    `start_service("worker", **other.environment)` a worker beside it.
    """
    with ExitStack() as stack:
        yield _service_factory(request.config, tmp_path_factory, stack)


@pytest.fixture(scope="module")
def start_module_service(request, tmp_path_factory):
    """As `start_service`, for a service that the tests of one file share."""
    with ExitStack() as stack:
        yield _service_factory(request.config, tmp_path_factory, stack)


@pytest.fixture(scope="session")
def service(request, tmp_path_factory):
    """The service that most tests share. Give models names that no other test uses."""
    with ExitStack() as stack:
        yield _service_factory(request.config, tmp_path_factory, stack)()


@pytest.fixture(scope="session")
def api(service):
    """An httpx client on the shared service."""
    return service.api
