"""Order support for two shops. Run `./dev service`, and open the address that it prints."""

import os
import secrets
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Annotated

import uvicorn
from database import Database, User
from fastapi import Body, Cookie, Depends, FastAPI, Header, HTTPException
from fastapi.responses import FileResponse
from shop import build_container, support

from andy_engine import AndyContainer, Budget
from andy_engine.sessions import WaitingRequest
from andy_engine.web import create_router

CARRIER_TOKEN = os.environ.get("CARRIER_TOKEN") or secrets.token_hex(8)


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

    @app.post("/carrier/{order_id}", status_code=204)
    async def collected(
        order_id: str, tracking: Annotated[str, Body(embed=True)], token: Annotated[str, Header()]
    ) -> None:
        """The carrier's webhook. It may call twice, or after a restart."""
        if not secrets.compare_digest(token.encode(), CARRIER_TOKEN.encode()):
            raise HTTPException(403)
        with closing(Database(path)) as db:
            if (shipment := db.shipment(order_id)) is None:
                raise HTTPException(404)
        customer, session_id, call_key = shipment
        session = await container.sessions().owned_by(customer).get(session_id)
        await session.complete(
            call_key, f"Tracking number {tracking}", values={"user_id": customer}
        )

    page = Path(__file__).with_name("index.html")
    app.add_api_route("/", lambda: FileResponse(page), include_in_schema=False)
    return app


if __name__ == "__main__":
    shop = Path("shop.db")
    print(f"To play the carrier, POST /carrier/A-1042 with the header `token: {CARRIER_TOKEN}`.")
    uvicorn.run(create_app(build_container(shop), shop), port=int([*sys.argv, "8000"][1]))
