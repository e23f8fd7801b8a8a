"""Serves the dashboard's static files, which hold no data and so need no key."""

from pathlib import Path, PurePosixPath

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

CONTENT_SECURITY_POLICY = "; ".join(
    [
        "default-src 'none'",
        "script-src 'self'",
        "style-src 'self'",
        "img-src 'self'",
        "connect-src 'self'",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        # The browser then refuses to parse any string as HTML.
        "require-trusted-types-for 'script'",
    ]
)
HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Browsers always revalidate, so that an upgrade never mixes old modules with new ones.
    "Cache-Control": "no-cache",
}
# Only the listed kinds of file are served. The host's own table of media types may be wrong, and
# browsers refuse a module of the wrong type.
MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
    ".txt": "text/plain; charset=utf-8",
}

_FILES = StaticFiles(directory=Path(__file__).parent.parent / "dashboard")
_CLIENT_FILES = StaticFiles(directory=Path(__file__).parent.parent / "client")


@router.api_route("/", methods=["GET", "HEAD"])
async def get_page(request: Request) -> Response:
    return await get_file("index.html", request)


@router.get("/dashboard")
@router.get("/dashboard/")
@router.get("/dashboard/index.html")
async def go_to_page(request: Request) -> Response:
    """Redirects to a relative address, so that the page works under a proxy's prefix."""
    return RedirectResponse("./" if request.url.path.endswith("/dashboard") else "../")


@router.get("/favicon.ico")
async def get_icon(request: Request) -> Response:
    return await get_file("icon.svg", request)


@router.get("/dashboard/options.json")
async def get_options(request: Request) -> Response:
    """Serves the table from which both the forms and the command line's flags are made."""
    response = await _CLIENT_FILES.get_response("options.json", request.scope)
    response.headers.update(HEADERS)
    return response


@router.api_route("/dashboard/{path:path}", methods=["GET", "HEAD"])
async def get_file(path: str, request: Request) -> Response:
    media_type = MEDIA_TYPES.get(PurePosixPath(path).suffix)
    if media_type is None:
        raise HTTPException(404)
    response = await _FILES.get_response(path, request.scope)
    response.headers.update({**HEADERS, "Content-Type": media_type})
    return response
