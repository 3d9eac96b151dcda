"""What is known of each model, read from litellm's table without importing litellm."""

import importlib.util
import json
import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, get_args

from andy_engine.llm.prices import Prices
from andy_tools.support.frozen import frozen

Level = Literal["off", "minimal", "low", "medium", "high"]
THINKING_LEVELS: tuple[str, ...] = get_args(Level)
Row = Mapping[str, Any]

_PRICE_KEYS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
_THOROUGHLY_LISTED = ("openai", "anthropic", "gemini")
_OBJECT_START = re.compile(rb"\s*:\s*(?={)")
_MAX_ROW_BYTES = 200_000


@frozen(kw_only=True)
class ModelFacts:
    context_window: int | None = None
    max_output_tokens: int | None = None
    prices: Prices | None = None
    retires_on: date | None = None
    thinking_levels: tuple[str, ...] = THINKING_LEVELS
    can_think: bool = False
    """False also when the table does not say."""
    thinks_adaptively: bool = False
    thinks_between_tools: bool = False
    """The least thinking that this Claude model can be set to, in place of none."""
    reads_documents: bool = True
    hears: bool = True
    can_force_tools: bool = True
    """These three are False only if the table says so."""

    def levels_near(self, wanted: str) -> list[str]:
        """The model's levels, nearest first. Of two as near, the higher one comes first."""
        rank = THINKING_LEVELS.index
        return sorted(
            self.thinking_levels, key=lambda level: (abs(rank(level) - rank(wanted)), -rank(level))
        )


@lru_cache(maxsize=1024)
def look_up(model: str, vendor: str | None) -> ModelFacts:
    """The first call reads 5 MB, so make it in a thread. `vendor` is whose server has it."""
    listed = (vendor and _row(f"{vendor}/{model}")) or _row(model)
    row = {**_family_traits(model), **listed}
    retirement = row.get("deprecation_date")
    return ModelFacts(
        context_window=_count(listed.get("max_input_tokens")),
        max_output_tokens=_count(row.get("max_output_tokens")),
        prices=_prices(row),
        retires_on=date.fromisoformat(retirement) if retirement else None,
        thinking_levels=_levels(row, model),
        can_think=bool(row.get("supports_reasoning")),
        thinks_adaptively=bool(row.get("supports_adaptive_thinking")),
        thinks_between_tools=bool(row.get("supports_between_tools_thinking")),
        reads_documents=not listed
        or bool(row.get("supports_pdf_input") or row.get("supports_vision")),
        hears=not listed or bool(row.get("supports_audio_input")),
        can_force_tools=row.get("supports_forced_tool_use") is not False,
    )


def is_loaded() -> bool:
    return _table.cache_info().currsize > 0


@cache
def _table() -> bytes:
    spec = importlib.util.find_spec("litellm")
    if spec is None or spec.origin is None:
        return b""
    try:
        return (
            Path(spec.origin).with_name("model_prices_and_context_window_backup.json").read_bytes()
        )
    except OSError:
        return b""


@lru_cache(maxsize=64)
def _entry(name: str) -> Row | None:
    """Only the wanted object is parsed. The whole table would be a tenth of a cold start."""
    table, key = _table(), json.dumps(name).encode()
    end = len(table)
    while (end := table.rfind(key, 0, end)) >= 0:
        if found := _OBJECT_START.match(table, end + len(key)):
            text = table[found.end() : found.end() + _MAX_ROW_BYTES].decode(errors="ignore")
            row: Row = json.JSONDecoder().raw_decode(text)[0]
            if row.keys() & {"litellm_provider", "alias_of", "rules"}:  # else it is part of a row
                return row
    return None


def _row(model: str) -> Row:
    if (row := _entry(model)) is not None:
        return _row(row["alias_of"]) if "alias_of" in row else row
    vendor, _, bare = model.partition("/")
    row = _row(bare) if bare else {}
    # Another vendor's row for the same name would give that vendor's price.
    return row if str(row.get("litellm_provider")).startswith(vendor) else {}


def _family_traits(model: str) -> Row:
    """The table's rules by name, which also cover models that are newer than the table."""
    rules = (_entry("fallback_generalizations") or {}).get("rules", ())
    return {
        key: value
        for rule in rules
        if re.search(rule["pattern"], model, re.I)
        for key, value in rule["model_info"].items()
        if key != "litellm_provider"
    }


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def _levels(row: Row, model: str) -> tuple[str, ...]:
    if listed := row.get("reasoning_effort_levels"):
        return tuple(level for level in THINKING_LEVELS if effort_name(level) in listed)
    if not row.get("supports_reasoning"):
        return () if row.get("litellm_provider") in _THOROUGHLY_LISTED else THINKING_LEVELS
    has = {
        level: row.get(f"supports_{effort_name(level)}_reasoning_effort")
        for level in THINKING_LEVELS
    }
    if "claude" in model:
        has["off"] = not row.get("thinking_always_on") or "supports_between_tools_thinking" in row
        has["minimal"] = not row.get("supports_adaptive_thinking")
    elif re.search(r"(^|/)(gpt-|o\d)|gemini-(?!2)", model):  # these have only what is listed
        has["off"], has["minimal"] = bool(has["off"]), bool(has["minimal"])
    return tuple(level for level in THINKING_LEVELS if has[level] is not False)


def effort_name(level: str) -> str:
    """A level as OpenAI, and those who follow its format, spell it."""
    return "none" if level == "off" else level


def _prices(row: Row) -> Prices | None:
    tiers = {
        int(tier["range"][0]): _rates(tier)
        for tier in row.get("tiered_pricing", ())
        if "range" in tier
    }
    base = tiers.pop(0, None) or _rates(row)
    for key in row:
        size = key.removeprefix("input_cost_per_token_above_").removesuffix("k_tokens")
        if size.isdigit():
            tiers[int(size) * 1000] = _rates(row, f"_above_{size}k_tokens")
    if not {"input", "output"} <= base.keys():
        return None
    above = tuple((size, Prices(**(base | rates))) for size, rates in sorted(tiers.items()))
    search = (row.get("search_context_cost_per_query") or {}).get("search_context_size_medium")
    return Prices(**base, above=above, **({"search": search} if search else {}))


def _rates(row: Row, suffix: str = "") -> dict[str, Any]:
    found = {name: row.get(key + suffix) for name, key in _PRICE_KEYS.items()}
    return {name: Decimal(str(rate)) * 10**6 for name, rate in found.items() if rate is not None}
