"""Events and results as JSON data, for wires and scripts."""

from dataclasses import fields, is_dataclass
from datetime import timedelta
from typing import Any

from pydantic_core import to_jsonable_python

from andy_engine.llm.errors import ProviderError
from andy_tools.attachments import File, Image

_LEFT_OUT = ("extras", "metadata", "parts", "seal")
_DERIVED = ("success", "total_tokens")


def as_json(value: Any) -> Any:
    match value:
        case Image():
            return {"media_type": value.media_type, "bytes": len(value.data)}
        case File():
            return {"media_type": value.media_type, "bytes": len(value.data), "name": value.name}
        case ProviderError():
            return {"message": str(value), "kind": value.kind, "status": value.status}
        case BaseException():
            return type(value).__name__
        case timedelta():
            return value.total_seconds()
        case tuple():
            return [as_json(item) for item in value]
    if not (is_dataclass(value) and type(value).__module__.startswith("andy_")):
        return to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="strings")
    names = [field.name for field in fields(value) if field.name not in _LEFT_OUT]
    names += [name for name in _DERIVED if hasattr(value, name)]
    return {name: as_json(getattr(value, name)) for name in names}
