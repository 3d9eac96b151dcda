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
    if options["output_type"] is not None:
        features.append(typed_output(options["output_type"], options["output_mode"]))
    if options["delegation"] is not None:
        features.append(options["delegation"]())
    return Setup(
        options, [*features, LONG_MEMORY if options["enable_memory"] else MEMORY], ENGINE_NAMES
    )
