"""Requests of any size with known answers, and requests that are sent by hand."""

import json
import socket
from contextlib import contextmanager
from http.client import HTTPResponse

import numpy as np

from tests.support import train, upload


def train_line(api):
    """The model y = 1 + 2x."""
    return train(api, upload(api, "x,y\n1,3\n2,5\n3,7\n4,9\n"), "y")["model"]


def batch(model, rows, padding=0):
    """x counts from 0. A field that the model ignores makes the body long but cheap."""
    inputs = [{"x": x, "note": "n" * padding} for x in range(rows)]
    return json.dumps({"model": model, "rows": inputs}).encode()


def file(rows, padding=1):
    return b"x,note\n" + b"".join(b"%d,%b\n" % (x, b"n" * padding) for x in range(rows))


def assert_on_line(predictions, rows):
    np.testing.assert_allclose(predictions, 1 + 2 * np.arange(rows), atol=1e-6)


def scored(text):
    header, *lines = text.splitlines()
    place = header.replace('"', "").split(",").index("prediction")
    return [float(line.split(",")[place]) for line in lines]


@contextmanager
def posted(service, path, content, length=None, version="1.1", method="POST"):
    """A connection that has sent `content`, of a body whose `length` may be more."""
    head = f"{method} {path} HTTP/{version}\r\nHost: localhost\r\n"
    head += f"Content-Length: {length or len(content)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection:
        connection.sendall(head.encode() + content)
        yield connection


def answer_on(connection):
    """The response, and its body."""
    with HTTPResponse(connection) as response:
        response.begin()
        return response, response.read()
