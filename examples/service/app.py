"""Order support for two shops. Run `./dev service`, and open the address that it prints."""

import os
import secrets
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from database import Database, User
from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi.staticfiles import StaticFiles
from shop import build_container, support

from andy_engine import AndyContainer, Budget
from andy_engine.sessions import WaitingRequest
from andy_engine.web import create_router

CARRIER_TOKEN = os.environ.get("CARRIER_TOKEN") or secrets.token_hex(8)
Rule = Callable[[WaitingRequest], bool]


def create_app(container: AndyContainer, path: Path) -> FastAPI:
    Database(path).close()  # makes the tables, before two requests can both try

    def find_user(name: str | None) -> User | None:
        with closing(Database(path)) as db:
            return db.user(name)

    def current_user(user: str = "") -> str | None:
        """It believes any `?user=`. Put your service's own authentication here."""
        return user if find_user(user) else None

    def approver(name: Annotated[str, Depends(current_user)]) -> Rule:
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

    @app.get("/api/waiting")
    async def list_waiting(
        name: Annotated[str | None, Depends(current_user)],
        may_answer: Annotated[Rule, Depends(approver)],
    ) -> list[dict[str, Any]]:
        """The approvals that the caller has asked for or may answer, with what a person needs.

        The item and the amount are the database's, since a model can be talked into any words.
        Queued text reaches the model only after the call, so the approver must see it before.
        """
        if (me := find_user(name)) is None:
            raise HTTPException(401, "Not authenticated.")
        found: list[dict[str, Any]] = []
        with closing(Database(path)) as db:
            for asker in db.users(me.tenant):
                sessions = container.sessions().owned_by(asker.name)
                for waiting in await sessions.waiting():
                    if waiting.request.type == "approval" and (asker == me or may_answer(waiting)):
                        state = await (await sessions.get(waiting.session_id)).state()
                        order = db.order(asker, waiting.request.arguments.get("order_id"))
                        found.append({**asdict(waiting), "order": order, "queued": state.queued})
        return sorted(found, key=lambda each: each["since"])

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

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


if __name__ == "__main__":
    shop = Path("shop.db")
    print(f"To play the carrier, POST /carrier/A-1042 with the header `token: {CARRIER_TOKEN}`.")
    port = int([*sys.argv, "8000"][1])
    uvicorn.run(create_app(build_container(shop), shop), port=port, access_log=False)
