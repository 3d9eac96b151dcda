"""A scripted model for runs that overlap: a conversation's first words choose its script."""

from collections import defaultdict
from dataclasses import replace

from andy_engine import AssistantMessage, ModelProfile, Usage
from andy_engine.testing import ScriptedProvider
from tests.support.agents import assert_paired, user_texts


class Cast:
    """The step is chosen by the replies so far, so a request that is sent again gets the same."""

    def __init__(self, scripts):
        self.profile, self.scripts = ModelProfile("cast"), scripts
        self.requests = defaultdict(list)

    async def complete(self, request, deltas=None):
        assert_paired(request)
        self.requests[name := user_texts(request)[0]].append(request)
        step = self.scripts[name][sum(isinstance(m, AssistantMessage) for m in request.messages)]
        return replace(
            await ScriptedProvider([step]).complete(request, deltas), usage=Usage(100, 10)
        )

    async def aclose(self):
        pass

    def last(self, name):
        return self.requests[name][-1]

    def offered(self, name):
        return {tool.name for tool in self.requests[name][0].tools}


def after(event, step):
    async def wait(_):
        await event.wait()
        return step

    return wait
