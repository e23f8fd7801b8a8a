"""Time and heap from a table to one ten times as long. FITLINE_TEST_ROWS=6000000 is 1.3 GB."""

import io
import os
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from tests.support import train_model, upload

ROWS = int(os.environ.get("FITLINE_TEST_ROWS", "0"))
BLOCK_ROWS = 10_000
MAX_GROWTH_BYTES = 300e6


def csv(rows):
    generator, block = np.random.default_rng(0), io.BytesIO()
    inputs = generator.normal(5, 2, (BLOCK_ROWS, 10))
    target = inputs.sum(axis=1) + inputs[:, 0] * inputs[:, 1] + generator.normal(size=BLOCK_ROWS)
    np.savetxt(block, np.column_stack([inputs, target]), fmt="%.17f", delimiter=",")
    return [b"a,b,c,d,e,f,g,h,i,j,y\n", *[block.getvalue()] * (rows // BLOCK_ROWS)]


def heap(pids):
    """Anonymous memory. Mapped dataset files are left out, as the kernel may drop their pages."""
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))


def peak_heap(service, rows):
    pids = [service.process.pid, *(child.pid for child in service.children())]
    chunks, samples, done = csv(rows), [heap(pids)], threading.Event()

    def sample():
        while not done.wait(0.01):
            samples.append(heap(pids))

    threading.Thread(target=sample, daemon=True).start()
    began = time.perf_counter()
    dataset = upload(service.api, iter(chunks))
    uploaded = time.perf_counter()
    model = train_model(service.api, dataset, "y", featurizer={"kind": "polynomial", "degree": 2})
    done.set()
    print(
        f"{rows:,} rows, {sum(map(len, chunks)) / 1e6:,.0f} MB: upload {uploaded - began:.2f} s,"
        f" fit {time.perf_counter() - uploaded:.2f} s,"
        f" heap from {samples[0] / 1e6:.0f} MB to at most {max(samples) / 1e6:.0f} MB"
    )
    assert model["metrics"]["rows"] == rows
    assert service.api.delete(f"/datasets/{dataset['id']}").status_code == 204
    return max(samples)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.timeout(600)
def test_ten_times_the_rows_need_little_more_heap(start_service):
    # By default, the least whose CSV could not be held in memory within the bound.
    rows, service = ROWS or 1_500_000, start_service()
    small, large = peak_heap(service, rows // 10), peak_heap(service, rows)
    assert large - small < MAX_GROWTH_BYTES
