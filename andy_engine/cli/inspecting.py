"""`andy inspect`: the inspector alone, on loopback and behind a token."""

import secrets

from andy_engine.cli.choices import COMPLETED, Choices
from andy_engine.cli.reading import existing_store
from andy_engine.cli.servers import begin, carries, listen

_SIGN_IN = "Open the link that andy inspect printed, which holds its token."


async def inspect(choices: Choices, port: int) -> int:
    from andy_engine.web import create_inspector  # first, since it says if the extra is missing

    # isort: split
    from fastapi import FastAPI, HTTPException, Request, Response
    from fastapi.responses import RedirectResponse

    container = begin(choices).container(with_tools=False)
    token = secrets.token_urlsafe(32)
    cookie = f"andy_{secrets.token_hex(4)}"  # every port of a host shares its cookies

    def is_token(given: str) -> bool:
        return secrets.compare_digest(given.encode(), token.encode())

    async def authorize(request: Request) -> bool:
        if not (is_token(request.cookies.get(cookie, "")) or carries(request, token)):
            raise HTTPException(401, _SIGN_IN)
        return True

    app = FastAPI(openapi_url=None)

    @app.get("/open")
    async def sign_in(token: str = "") -> Response:
        """The token leaves the address, so that a link which is copied later does not hold it."""
        if not is_token(token):
            raise HTTPException(401, _SIGN_IN)
        (response := RedirectResponse("/", 303)).set_cookie(
            cookie, token, httponly=True, samesite="lax"
        )
        return response

    async with existing_store(container, choices.store) as is_copy:
        app.include_router(
            create_inspector(container, authorize=authorize, allow_forks=not is_copy)
        )
        await listen(app, "127.0.0.1", port, 0, f"/open?token={token}")
        await container.sessions().aclose()
    return COMPLETED
