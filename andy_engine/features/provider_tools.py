"""`provider_tools`. The gate cannot see their calls, so they are withheld without the network."""

import logging
from dataclasses import replace

from andy_engine.llm.provider import ModelRequest
from andy_engine.llm.provider_tools import checked
from andy_engine.runtime.hooks import Feature, Hooks, RunInfo
from andy_engine.runtime.options import Options
from andy_engine.runtime.run import current_run
from andy_tools.executor import permissions_of
from andy_tools.support.logs import log


class ProviderTools(Feature):
    def __init__(self, options: Options) -> None:
        self._tools = checked(options["provider_tools"])
        if not permissions_of(options["executor"]).plus(options["permissions"]).network:
            raise ValueError("provider_tools use the network, and permissions has network=False.")
        self.hooks = Hooks(before_model=self._declare)

    def _declare(self, request: ModelRequest, _: RunInfo) -> ModelRequest | None:
        if request.purpose != "turn" or (run := current_run()) is None:
            return None
        if not permissions_of(run.setup.options["executor"]).plus(run.scope.permissions).network:
            log(logging.WARNING, "provider_tools_refused", reason="the network is switched off")
            return None
        return replace(request, provider_tools=self._tools)
