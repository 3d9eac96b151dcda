"""Order support for two shops. Run `./dev service`, and open the address that it prints."""

import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Annotated

import uvicorn
from database import Database, User
from fastapi import Cookie, Depends, FastAPI
from fastapi.responses import FileResponse
from shop import build_container, support

from andy_engine import AndyContainer, Budget
from andy_engine.sessions import WaitingRequest
from andy_engine.web import create_router


def create_app(container: AndyContainer, path: Path) -> FastAPI:
    def find_user(name: str | None) -> User | None:
        with closing(Database(path)) as db:
            return db.user(name)

    def current_user(user: Annotated[str, Cookie()] = "ada") -> str | None:
        """It believes anyone. Put your service's own authentication here."""
        return user if find_user(user) else None

    def approver(name: Annotated[str, Depends(current_user)]) -> Callable[[WaitingRequest], bool]:
        """A manager answers for the customers of their own shop, and never for themselves."""
        me = find_user(name)

        def may_answer(waiting: WaitingRequest) -> bool:
            if me is None or not me.is_manager or (asker := find_user(waiting.owner)) is None:
                return False
            return asker != me and asker.tenant == me.tenant

        return may_answer

    router = create_router(
        container,
        authenticate=current_user,
        agent=support,
        may_approve=approver,
        session_budget=Budget(max_total_tokens=50_000),
        max_runs_per_owner=3,
    )
    app = FastAPI(title="Order support")
    app.include_router(router, prefix="/api")
    page = Path(__file__).with_name("index.html")
    app.add_api_route("/", lambda: FileResponse(page), include_in_schema=False)
    return app


if __name__ == "__main__":
    shop = Path("shop.db")
    uvicorn.run(create_app(build_container(shop), shop), port=int([*sys.argv, "8000"][1]))
