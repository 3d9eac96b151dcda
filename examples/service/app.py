"""An order-support service. Run it with `./dev service`, and open the address that it prints."""

import sys
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Header
from fastapi.responses import FileResponse
from shop import Shop

from andy_engine import Budget
from andy_engine.web import create_router


def current_user(x_user: Annotated[str, Header()] = "ada") -> str:
    """It believes anyone. Put your service's own authentication here."""
    return x_user


def create_app(shop: Shop) -> FastAPI:
    app = FastAPI(title="Order support")
    router = create_router(
        shop.andy(),
        authenticate=current_user,
        agent="support",
        session_budget=Budget(max_total_tokens=50_000),
    )
    app.include_router(router, prefix="/api")

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(Path(__file__).with_name("index.html"))

    return app


if __name__ == "__main__":
    uvicorn.run(create_app(Shop()), port=int(sys.argv[1]) if sys.argv[1:] else 8000)
