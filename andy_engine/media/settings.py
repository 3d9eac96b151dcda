"""Who serves one verb."""

from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from andy_engine.llm.config import Seconds


class MediaSettings(BaseModel):
    """Says who serves one media verb: a `model` through litellm, or a described `service`."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, defer_build=True)

    model: str | None = None
    base_url: str | None = None
    api_key: SecretStr | None = None
    options: dict[str, Any] = {}
    """Further arguments for litellm."""
    service: Path | None = None
    """The JSON file that describes the service."""
    cost: Decimal | None = Field(default=None, ge=0)
    """Dollars for each job. A budget's `max_cost` cannot be enforced without it."""
    timeout: Seconds = Field(default=1800.0, gt=0)
    poll_interval: Seconds = Field(default=3.0, gt=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.model is None) == (self.service is None):
            raise ValueError("needs either `model` or `service`")
        if self.service is not None and (self.base_url or self.api_key or self.options):
            raise ValueError("a `service` has its address and key in its own file")
        return self
