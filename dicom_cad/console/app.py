"""Puts the routes together."""

from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from dicom_cad import __version__
from dicom_cad.console.auth.guard import Guard, refuse_unknown_parameters, require_form_secret
from dicom_cad.console.context import Console
from dicom_cad.console.dicomweb import routes as stow
from dicom_cad.console.monitoring import health
from dicom_cad.console.rendering import problem
from dicom_cad.console.routes import api, login, pages
from dicom_cad.console.viewer import Missing
from dicom_cad.errors import DicomCadError
from dicom_cad.node.storage.database import DatabaseDamaged, DatabaseDown


def create_app(console: Console) -> FastAPI:
    """The application, with every route behind the guard."""
    app = FastAPI(
        title="dicom-cad",
        version=__version__,
        summary="Research software, not a medical device.",
        openapi_url="/api/openapi.json",
        # FastAPI's own reference pages load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        dependencies=[Depends(require_form_secret), Depends(refuse_unknown_parameters)],
    )
    app.state.console = console
    for module in (stow, api, health, login, pages):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (HTTPException, RequestValidationError, DicomCadError, *DatabaseDown):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(Guard, console=console)
    describe = app.openapi
    app.openapi = lambda: _as_guarded(describe())  # type: ignore[method-assign]
    return app


def _as_guarded(api: dict[str, Any]) -> dict[str, Any]:
    """Adds what FastAPI cannot see: the token that the guard asks for, and the shape of our errors."""
    components = api["components"]
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schemas = components["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    schemas["Problem"] = {"type": "object", "properties": {"detail": {"type": "string"}}}
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for methods in api["paths"].values():
        for operation in methods.values():
            if operation["tags"] != health.router.tags:
                operation["security"] = [{"token": []}]
                operation["responses"].pop("422", None)
                operation["responses"]["4XX"] = {"description": "Says what is wrong.", "content": content}
    return api


async def _explain(request: Request, error: Any) -> Response:
    if isinstance(error, HTTPException):
        return problem(request, error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        if isinstance(error.body, bytes) and error.body:
            return problem(request, 422, "Send the body as JSON, with Content-Type: application/json.")
        faults = (
            f"{fault['loc'][-1]}: {fault['msg'].removeprefix('Value error, ')}" for fault in error.errors()
        )
        return problem(request, 422, "; ".join(faults))
    if isinstance(error, DatabaseDamaged):
        return problem(request, 503, str(error))
    if isinstance(error, DicomCadError):
        return problem(request, 404 if isinstance(error, Missing) else 409, str(error))
    return problem(request, 503, "The database is unreachable, or its disk is full.", {"Retry-After": "5"})
