"""A scripted model on loopback. Like a real provider, it refuses what is malformed."""

import asyncio
import json
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.wire import Anthropic, Gemini, OpenAI, Responses, Say


@dataclass
class Fail:
    status: int
    message: str = "failed"
    code: str | None = None
    headers: dict = field(default_factory=dict)
    body: object = None


@dataclass
class Raw:
    """Exact stream events, followed by `end`, `hang`, `ping` (comments for ever) or `abort`."""

    events: list
    then: str = "end"
    content_type: str = "text/event-stream"


@dataclass
class Broken:
    """The start of a reply that says `text`, then what `Raw.then` offers, or `overloaded`."""

    text: str
    then: str


class Drop:
    """Close the connection without a response."""


class ModelServer:
    def __init__(self):
        self.steps = []
        self.always = None
        self.bodies, self.raw_bodies, self.headers, self.rejections = [], [], [], []
        self.paths = []
        self.holding = asyncio.Event()

    def script(self, *steps):
        self.steps += steps

    async def __aenter__(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.root = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self.root}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    @property
    def connections(self):
        return len(self._runner.server.connections)

    async def _handle(self, request):
        path = request.path
        by_path = {"/messages": Anthropic, "/responses": Responses, "enerateContent": Gemini}
        dialect = next((found for end, found in by_path.items() if path.endswith(end)), OpenAI)
        self.paths.append(path)
        self.raw_bodies.append(await request.read())
        self.bodies.append(body := json.loads(self.raw_bodies[-1]))
        self.headers.append(dict(request.headers) | {"query": request.query_string})
        # Gemini's model is in the path, and tests' own fields are no vendor's.
        known = {"model": path} | {k: v for k, v in body.items() if k != "vendor_flag"}
        try:
            dialect.check(known)
            assert self.steps or self.always, "the script has no more steps"
        except (AssertionError, ValueError) as problem:
            self.rejections.append(str(problem))
            return web.json_response(dialect.error(400, str(problem)), status=400)
        step = self.steps.pop(0) if self.steps else self.always
        step = step(body) if callable(step) else step
        step = await step if asyncio.iscoroutine(step) else step
        step = Say(step) if isinstance(step, str) else step
        step = dialect.signed(step, known) if isinstance(step, Say) else step
        match step:
            case Fail():
                payload = step.body or dialect.error(step.status, step.message, step.code)
                return web.json_response(payload, status=step.status, headers=step.headers)
            case Drop():
                request.transport.close()
                return web.Response()
            case Say() if not (body.get("stream") or "streamGenerateContent" in path):
                return web.json_response(dialect.whole(step))
            case Say():
                step = Raw(list(dialect.events(step)))
            case Broken():
                events = list(dialect.events(Say(step.text)))[: -1 if dialect is Gemini else -3]
                is_overload = step.then == "overloaded"
                step = (
                    Raw([*events, dialect.overloaded_event()])
                    if is_overload
                    else Raw(events, step.then)
                )
        return await self._send(request, step)

    async def _send(self, request, step):
        response = web.StreamResponse(headers={"Content-Type": step.content_type})
        await response.prepare(request)
        for event in step.events:
            await response.write(event if isinstance(event, bytes) else event.encode())
        if step.then == "abort":
            request.transport.close()
        elif step.then != "end":
            self.holding.set()
            while step.then == "ping":
                await response.write(b": keep-alive\n\n")
                await asyncio.sleep(0.005)
            await asyncio.Event().wait()
        return response
