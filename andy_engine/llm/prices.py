"""Prices and context windows, read from litellm's table without importing litellm."""

import importlib.util
import json
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from andy_engine.journal.usage import Usage
from andy_tools.frozen import frozen

_MILLION = Decimal(1_000_000)
_TABLE_KEYS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}


@frozen
class Prices:
    """US dollars per million tokens. Cache prices default to the input price."""

    input: Decimal
    output: Decimal
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    above: "tuple[tuple[int, Prices], ...]" = ()
    """Other prices for a request with more than so many input tokens, in rising order."""

    def __post_init__(self) -> None:
        for name in _TABLE_KEYS:
            if (price := getattr(self, name)) is not None:
                object.__setattr__(self, name, exact := Decimal(str(price)))
                if not exact.is_finite() or exact < 0:
                    raise ValueError(f"the {name} price must be zero or more")

    def _worst_cost(self, input_tokens: int, output_tokens: int) -> Decimal:
        """The most that a request of at most this size can cost."""
        plain = Usage(input_tokens, output_tokens)
        written = Usage(input_tokens, output_tokens, cache_write_tokens=input_tokens)
        return max(self.cost(plain), self.cost(written))

    def cost(self, usage: Usage) -> Decimal:
        tier = self
        for threshold, prices in self.above:
            if usage.input_tokens > threshold:
                tier = prices
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        total = max(usage.input_tokens - read - written, 0) * tier.input
        total += usage.output_tokens * tier.output
        if read:
            total += read * (tier.input if tier.cache_read is None else tier.cache_read)
        if written:
            total += written * (tier.input if tier.cache_write is None else tier.cache_write)
        return total / _MILLION


@lru_cache(maxsize=256)
def look_up(model: str) -> tuple[int | None, Prices | None]:
    """The model's context window and prices, each None if the table does not say."""
    spec = importlib.util.find_spec("litellm")
    if spec is None or spec.origin is None:
        return None, None
    try:
        table = (
            Path(spec.origin).with_name("model_prices_and_context_window_backup.json").read_bytes()
        )
    except OSError:
        return None, None
    row = _row(table, model)
    vendor, _, bare = model.partition("/")
    if not row and bare:
        row = _row(table, bare)
        # Another vendor's row for the same name would give that vendor's price.
        if not str(row.get("litellm_provider")).startswith(vendor):
            return None, None
    window = row.get("max_input_tokens")
    return (window if isinstance(window, int) and window > 0 else None), _prices(row)


def _row(table: bytes, model: str) -> Mapping[str, Any]:
    # Parsing the whole 5 MB table would take 50 ms and 20 MB, so only this row is parsed.
    heading = b"\n    %s: " % json.dumps(model).encode()
    start = table.find(heading)
    if start < 0:
        return {}
    start += len(heading)
    row, _ = json.JSONDecoder().raw_decode(table[start : start + 65_536].decode(errors="ignore"))
    return _row(table, row["alias_of"]) if "alias_of" in row else row


def _prices(row: Mapping[str, Any]) -> Prices | None:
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
    return Prices(**base, above=above)


def _rates(row: Mapping[str, Any], suffix: str = "") -> dict[str, Any]:
    found = {name: row.get(key + suffix) for name, key in _TABLE_KEYS.items()}
    return {name: Decimal(str(rate)) * _MILLION for name, rate in found.items() if rate is not None}
