"""Which model a session uses."""

from urllib.parse import urlsplit

from andy_engine.commands.services import CommandServices, Table, columns
from andy_engine.llm.config import instance_key
from andy_engine.llm.endpoint import Endpoint
from andy_engine.runtime.run import DEFAULT_CONTEXT_TOKENS
from andy_engine.sessions import Session

_NONE = "No model is set. Set ANDY_MODEL, or add `model` or `models` to andy.toml."


def register(table: Table, services: CommandServices) -> None:
    pool = services.pool

    @table.add("model", lambda _: list(pool.endpoints), usage="[NAME]")
    async def model(session: Session, name: str) -> str:
        """List the models, or switch to one and keep the conversation."""
        await pool.load_facts()
        current = await services.instance(session)
        if not name:
            rows = (
                (key, e.model, _window(e), "in use" * (key == current))
                for key, e in pool.endpoints.items()
            )
            return columns(rows, _NONE)
        key = instance_key(name)
        fitting = (
            [key] if key in pool.endpoints else [k for k in pool.endpoints if k.startswith(key)]
        )
        if len(fitting) > 1:
            raise ValueError(f"{name!r} could be {' or '.join(fitting)}.")
        await session.configure(model=(chosen := fitting[0] if fitting else name))
        own = (await session.options()).get("max_context_tokens")
        return _switched(chosen, pool.endpoints[chosen], pool.endpoints.get(current), own)

    @table.add("providers", is_shared=True)
    async def providers(_: Session, __: str) -> str:
        """Show where each model is reached, and whether it has a key."""
        rows = ((key, e.provider, *_address(e)) for key, e in pool.endpoints.items())
        return columns(rows, _NONE)


def _switched(name: str, new: Endpoint, old: Endpoint | None, own_window: int | None) -> str:
    was, now = (
        own_window or each.profile.context_window or DEFAULT_CONTEXT_TOKENS
        for each in (old or new, new)
    )
    lines = [
        f"The session now uses {name}: {new.model}, with a window of {now:,} tokens.",
        "The conversation is kept. Sub-agents switch too, unless their type names a model.",
    ]
    if now < was:
        lines.append(f"The window was {was:,}, so a long conversation is compressed sooner.")
    return "\n".join(lines)


def _window(endpoint: Endpoint) -> str:
    return f"{window:,} tokens" if (window := endpoint.profile.context_window) else ""


def _address(endpoint: Endpoint) -> tuple[str, str]:
    url = endpoint.url or ""
    return urlsplit(url).netloc, "key set" if endpoint.key_for(url) else "no key"
