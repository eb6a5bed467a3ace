"""The console's routes, put together."""

from fastapi import FastAPI

from monteret.console import monitoring
from monteret.settings import Settings
from retrieval_db.connection import Database


def build_app(settings: Settings, database: Database) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.include_router(monitoring.routes(settings, database.engine))
    return app
