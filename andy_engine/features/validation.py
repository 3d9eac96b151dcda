"""`validate_output`: the host's last word on an answer."""

from collections.abc import Callable
from typing import Any

from andy_engine.features.output import TypedOutput
from andy_engine.journal.entries import AnswerReplaced
from andy_engine.runtime.hooks import Feature, Hooks, RunInfo
from andy_engine.runtime.run import current_run
from andy_tools.calls import Refuse, resolved
from andy_tools.support.text import clean


class Validation(Feature):
    def __init__(self, validate: Callable[[Any, RunInfo], Any], typed: TypedOutput | None) -> None:
        if not callable(validate):
            raise TypeError("validate_output must be a function of the output and the run.")
        self._validate, self._typed = validate, typed
        self.hooks = Hooks(before_finish=self._check)

    async def _check(self, answer: str, info: RunInfo) -> Refuse | None:
        run = current_run()
        assert run is not None
        if run.state.is_answer_replaced:  # before a crash
            return None
        parse = run.setup.parse_output or str
        verdict = await resolved(self._validate(parse(answer), info))
        if verdict is None or isinstance(verdict, Refuse):
            return verdict
        text = verdict if self._typed is None else self._typed.text_of(verdict)
        if not isinstance(text, str):
            raise TypeError(
                "validate_output must return None, a value of the output's type, or "
                f"Refuse(reason), and it returned a {type(verdict).__name__}."
            )
        run.replaced_output = verdict
        run.record(AnswerReplaced(clean(text)))
        return None
