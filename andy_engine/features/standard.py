"""Which features an agent's options call for."""

from andy_engine.features.memory import LONG_MEMORY, MEMORY
from andy_engine.features.names import ENGINE_NAMES
from andy_engine.features.output import typed_output
from andy_engine.features.planning import PLANNING
from andy_engine.features.waiting import WAITING
from andy_engine.runtime.hooks import Feature
from andy_engine.runtime.options import Options, Setup, directory


def set_up(options: Options) -> Setup:
    options["working_directory"] = directory(options["working_directory"])
    features: list[Feature] = [PLANNING] if options["enable_planning"] else []
    if options["enable_wait"]:
        features.append(WAITING)
    typed = None
    if options["output_type"] is not None:
        typed = typed_output(options["output_type"], options["output_mode"])
    if options["validate_output"] is not None:  # before the type's, so its hook comes after that
        from andy_engine.features.validation import Validation

        features.append(Validation(options["validate_output"], typed))
    handoffs = options["_wiring"].handoffs
    features += filter(None, (typed, handoffs))
    if options["provider_tools"]:
        from andy_engine.features.provider_tools import ProviderTools

        features.append(ProviderTools(options))
    if options["delegation"] is not None:
        features.append(options["delegation"]())
    features.append(LONG_MEMORY if options["enable_memory"] else MEMORY)
    return Setup(
        options, features, (*ENGINE_NAMES, *handoffs.tool_names) if handoffs else ENGINE_NAMES
    )
