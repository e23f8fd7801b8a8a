import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def _one_blas_thread():
    """As in a trainer. More would only spin against the other tests."""
    with threadpool_limits(1):
        yield
