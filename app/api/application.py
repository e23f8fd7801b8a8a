"""Creates the FastAPI application, with fitline's error handlers and OpenAPI document."""

import json
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import iter_route_contexts
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import Lifespan

from app.api.examples import EXPORT
from app.api.problems import MEANINGS, Problem, error_response, problem_response, route_path
from app.core.errors import FitlineError, quoted
from app.version import VERSION

DESCRIPTION = """\
Trains linear models on your tables, and serves their predictions. With **Try it out**:

1. `POST /datasets`: choose a file, and copy the `id` from the answer.
2. `POST /runs`: put that id and your target column in the example.
3. `POST /predict`: put a row of your own inputs in the example. It uses that run's `my-model`.

If the service has keys, press **Authorize** first. Errors are RFC 9457 problem documents.
"""
TAGS = {
    "datasets": "A dataset is a typed table that never changes.",
    "runs": "Each run trains one model version.",
    "models": "`name:2` is one version, and `name` is the live one.",
    "predictions": "These routes take raw inputs and answer with predictions.",
    "inference protocol": "These routes serve the same models to KServe's and Triton's clients.",
}


def new_application(lifespan: Lifespan[FastAPI]) -> FastAPI:
    app = FastAPIOffline(
        title="fitline",
        version=VERSION,
        description=DESCRIPTION,
        openapi_tags=[{"name": name, "description": text} for name, text in TAGS.items()],
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redoc_url=None,
        static_url="/docs/static",
        # Swagger UI would otherwise send the page's address to an outside validator.
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redirect_slashes=False,
        exception_handlers={
            HTTPException: _routing_problem,
            FitlineError: _problem,
            Exception: _pass_on,
        },
        lifespan=lifespan,
    )
    generate = app.openapi
    app.openapi = lambda: _completed(generate())  # type: ignore[method-assign]
    return app


def _completed(document: dict[str, Any]) -> dict[str, Any]:
    """Describes keys and errors, which middleware handles and FastAPI therefore cannot see."""
    components = document["components"]
    problem = Problem.model_json_schema(ref_template="#/components/schemas/{model}")
    components["schemas"] |= {**problem.pop("$defs"), "Problem": problem}
    for schema in components["schemas"].values():
        for field in schema.get("properties", {}).values():
            _put_object_default_in_words(field)
            _list_constant_choices(field)
    for operation in (one for path in document["paths"].values() for one in path.values()):
        if "requestBody" in operation:
            answers = operation["responses"]
            for status in (408, 415, 507):
                answers[str(status)] = answers["422"] | {"description": MEANINGS[status]}
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    # The empty alternative stands for a service that has no keys.
    document["security"] = [{"key": []}, {}]
    # FastAPI would drop this example's nulls, which an import needs.
    importing = document["paths"]["/models"]["post"]["requestBody"]
    importing["content"]["application/json"]["example"] = EXPORT
    return document


def _put_object_default_in_words(field: dict[str, Any]) -> None:
    """Moves a default into the description, as client generators fail on an object there."""
    if isinstance(field.get("default"), dict):
        default = f"Default: `{json.dumps(field.pop('default'))}`."
        field["description"] = f"{field.get('description', '')} {default}".lstrip()


def _list_constant_choices(field: dict[str, Any]) -> None:
    """Turns a `const` into an `enum`, as a generated client fails on a union with a `const`."""
    for choice in field.get("anyOf", []):
        if "const" in choice:
            choice["enum"] = [choice.pop("const")]


async def _problem(request: Request, error: Exception) -> Response:
    return error_response(request.scope, error)


async def _pass_on(_: Request, error: Exception) -> Response:
    """Replaces Starlette's plain 500, so that `RequestLog` can answer with a problem document."""
    raise error


async def _routing_problem(request: Request, error: HTTPException) -> Response:
    status, path = HTTPStatus(error.status_code), route_path(request.scope)
    detail, headers = error.detail, error.headers
    if status == HTTPStatus.NOT_FOUND:
        detail = f"There is nothing at {quoted(path)}. /docs lists the routes."
    elif status == HTTPStatus.METHOD_NOT_ALLOWED:
        headers = {"Allow": ", ".join(_methods_at(request.app, path))}
        detail = f"{quoted(path)} takes {headers['Allow']}, not {request.method}."
    return problem_response(request.scope, status, status.name.lower(), detail, headers=headers)


def _methods_at(app: FastAPI, path: str) -> list[str]:
    """Returns the methods of all the routes at a path. The router names only the first one's."""
    methods: set[str] = set()
    for route in iter_route_contexts(app.routes):
        if route.methods and route.path_regex.match(path):
            methods |= route.methods
    return sorted(methods or {"GET"})
