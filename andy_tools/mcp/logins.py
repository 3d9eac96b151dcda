"""Credentials for one HTTP server: the host's tokens, or OAuth through the SDK."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import httpx2

from andy_tools.calls import MaybeAwaitable, Refuse, resolved
from andy_tools.context import ToolContext, state_of
from andy_tools.mcp import sdk
from andy_tools.mcp.config import ServerConfig
from andy_tools.mcp.errors import McpError
from andy_tools.prompts import Question
from andy_tools.support.logs import log_failure
from andy_tools.support.text import one_line

_SHARED_USER = "shared"
_FLOW = "andy"  # the SDK also binds a flow to its user, which is the binding that we rely on
_DEFAULT_REDIRECT = "http://127.0.0.1:8765/{issuer_hash}/callback"


class Logins:
    def __init__(
        self,
        name: str,
        config: ServerConfig,
        credentials: Callable[[str, str | None], MaybeAwaitable[str | None]] | None,
        store: Any,
        directory: Path,
    ) -> None:
        self._name = name
        self._config = config
        self._credentials = credentials if config.per_user else None
        self._store = store
        self._directory = directory
        self._app: sdk.oauth.OAuthApp | None = None
        self._has_own_header = "authorization" in map(str.lower, config.headers)

    async def auth(self, user: str | None) -> httpx2.Auth | None:
        if await self._token(user):
            return sdk.oauth.BearerAuth(partial(self._token, user))
        if self._config.oauth is None or (self._has_own_header and user is None):
            if user is not None:  # the shared header must not stand in for a user
                raise McpError("there is no token for this user")
            return None
        return await self._oauth(user)

    async def in_browser(
        self,
        user: str | None,
        challenge: Any = None,
        open_url: Callable[[str], Awaitable[object]] | None = None,
    ) -> None:
        auth = await self._own_oauth(user)
        await self._guarded(sdk.oauth.authorize_in_browser(auth, challenge, open_url=open_url))

    async def finish(self, user: str | None, callback_url: str) -> None:
        auth = await self._own_oauth(user)
        await self._guarded(auth.finish_authorization(callback_url, session_id=_FLOW))

    async def forget(self, user: str) -> None:
        if self._config.oauth is not None:
            await (await self._oauth(user)).delete_tokens()

    async def during_call(
        self, context: ToolContext, user: str | None, challenge: Any, state: dict[str, Any]
    ) -> None:
        """`state` keeps the address across a pause, so that the same question gets its answer."""
        auth = await self._own_oauth(user)
        assert self._config.oauth is not None
        if self._config.oauth.mode == "browser":
            return await self.in_browser(user, challenge)
        if state_of(context).prompt is None:
            raise McpError(
                f"The MCP server {self._name!r} needs a login, and there is nobody to ask."
            )
        if "login" not in state:
            redirect = self._config.oauth.redirect_uri or _DEFAULT_REDIRECT
            starting = auth.start_authorization(challenge, session_id=_FLOW, redirect_uri=redirect)
            state["login"] = (await self._guarded(starting)).url
        text = (
            f"The MCP server {self._name} needs a login. Open {state['login']}\n"
            "Then answer with the address that your browser ends at."
        )
        answer = await resolved(state_of(context).prompt(Question(text=text, context=context)))
        del state["login"]
        if isinstance(answer, Refuse):
            raise McpError(f"The user declined to log in to {self._name!r}.")
        if "state=" in answer:  # otherwise the host has finished the login itself
            await self.finish(user, answer.strip())

    async def _token(self, user: str | None) -> str | None:
        if self._credentials is None:
            return None
        try:
            return await resolved(self._credentials(self._name, user))
        except Exception as error:  # its message may hold a secret
            log_failure("mcp_credentials_raised", error)
            raise McpError(
                f"the host's mcp_credentials raised {type(error).__name__}; it must return a "
                "token, or None if it has none"
            ) from None

    async def _own_oauth(self, user: str | None) -> sdk.oauth.UserAuth:
        if not self._config.url or not isinstance(
            auth := await self.auth(user), sdk.oauth.UserAuth
        ):
            raise McpError(f"The MCP server {self._name!r} does not use OAuth. Check its token.")
        return auth

    async def _oauth(self, user: str | None) -> sdk.oauth.UserAuth:
        if self._app is None:
            self._app = await self._build_app()
        return self._app.auth(
            self._config.url, user_id=_SHARED_USER if user is None else f"user:{user}"
        )

    async def _build_app(self) -> sdk.oauth.OAuthApp:
        chosen, url = self._config.oauth, self._config.url
        assert chosen is not None
        store = self._store or await asyncio.to_thread(
            sdk.oauth.FileOAuthStore, self._directory, encryption_key=None
        )
        build = partial(
            sdk.oauth.OAuthApp, "Andy", store=store, client_metadata_url=chosen.client_metadata_url
        )
        client = None
        if chosen.client_id is not None:
            issuer = chosen.issuer
            if issuer is None:
                found = await self._guarded(build().auth(url, user_id=_SHARED_USER).discover())
                issuer = found.authorization_server.issuer
            client = sdk.oauth.RegisteredClient(
                issuer=issuer, client_id=chosen.client_id, client_secret=chosen.client_secret
            )
        settings = sdk.oauth.ServerSettings(
            client=client,
            issuer=chosen.issuer,
            scopes=chosen.scopes,
            redirect_uri=chosen.redirect_uri,
            allow_fixed_redirect_uri=chosen.redirect_uri is not None,
            grant=sdk.oauth.client_credentials if chosen.client_credentials else None,
        )
        return build(server_settings={url: settings})

    async def _guarded(self, step: Awaitable[Any]) -> Any:
        try:
            return await step
        except (sdk.oauth.OAuthError, ValueError, OSError) as error:
            cause = one_line(str(error), 300).removesuffix(".")
            raise McpError(f"The login to {self._name!r} failed: {cause}.") from None
