"""The client raises these errors. Each has a stable `code`, and a `detail` for people.

FitlineError
    UsageError                 the arguments cannot be sent (also a ValueError)
    ConnectionFailedError      no answer came, or it broke off
    ApiError                   the service refused; has `status`, `field` and `errors`
        AuthError              401, 403
        NotFoundError          404
        ConflictError          409
        TooLargeError          413
        InvalidError           422
        UnavailableError       429, 502, 503, 504, 507
    RunFailedError             the run ended with no model; has `run`
        RunCancelledError
"""

from collections.abc import Sequence

from .results import Run, WrongField


class FitlineError(Exception):
    def __init__(self, code: str, detail: str, *more: object) -> None:
        # Passing on every argument lets the error be pickled between processes.
        super().__init__(code, detail, *more)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class UsageError(FitlineError, ValueError):
    """The client was handed something that it cannot send."""


class ConnectionFailedError(FitlineError):
    """The service could not be reached, or its answer broke off, even after any retries."""


class ApiError(FitlineError):
    """The service refused the request. `field` is the request's field at fault, if one is.

    `errors` lists every such field, each with its own `field` and `detail`.
    """

    def __init__(
        self,
        code: str,
        detail: str,
        status: int,
        field: str | None = None,
        errors: Sequence[WrongField] = (),
    ) -> None:
        super().__init__(code, detail, status, field, errors)
        self.status = status
        self.field = field
        self.errors = list(errors)


class AuthError(ApiError):
    """The key is missing, wrong, or only for predictions."""


class NotFoundError(ApiError):
    """There is no such dataset, run or model."""


class ConflictError(ApiError):
    """The request conflicts with the present state."""


class TooLargeError(ApiError):
    """The request is too large."""


class InvalidError(ApiError):
    """The request is not valid, or its data do not allow an answer."""


class UnavailableError(ApiError):
    """The service's queue or disk is full, or its database or storage is unavailable."""


class RunFailedError(FitlineError):
    """The run ended with no model. `code` and `detail` are those of its `error`."""

    def __init__(self, code: str, detail: str, run: Run) -> None:
        super().__init__(code, detail, run)
        self.run = run


class RunCancelledError(RunFailedError):
    """Someone cancelled the run."""


ERRORS_BY_STATUS: dict[int, type[ApiError]] = {
    **dict.fromkeys([401, 403], AuthError),
    404: NotFoundError,
    409: ConflictError,
    413: TooLargeError,
    422: InvalidError,
    **dict.fromkeys([429, 502, 503, 504, 507], UnavailableError),
}


def run_error(run: Run) -> RunFailedError:
    if run.status == "cancelled" or run.error is None:
        return RunCancelledError("cancelled", f"Run {run.id} was cancelled.", run)
    return RunFailedError(run.error.code, run.error.detail, run)
