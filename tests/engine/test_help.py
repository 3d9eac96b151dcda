"""What `help` and `inspect` show of an agent."""

import inspect
from typing import Literal

from andy_engine import Budget, SimpleAgent


def test_the_signature_gives_each_option_with_its_type_and_default():
    parameters = inspect.signature(SimpleAgent).parameters
    shown = {name: (each.annotation, each.default) for name, each in parameters.items()}
    assert shown["max_turns"] == (int, 10)
    assert shown["budget"] == (Budget | None, None)
    assert shown["output_mode"] == (Literal["tool", "native"], "tool")
    assert all(annotation is not inspect.Parameter.empty for annotation, _ in shown.values())
