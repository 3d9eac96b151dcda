"""What tokens cost."""

from decimal import Decimal

from andy_engine.journal.usage import Usage
from andy_tools.support.frozen import frozen
from andy_tools.support.given import Given, default

_MILLION = Decimal(1_000_000)


@frozen
class Prices:
    """What a model charges, in US dollars per million tokens.

    Each price may be given as a number or as text, as in `Prices("2.50", 10)`.
    """

    input: Given[Decimal, str | float]
    output: Given[Decimal, str | float]
    cache_read: Given[Decimal | None, str | float] = default(None)
    """For input that is read from the provider's cache. By default it is the input price."""
    cache_write: Given[Decimal | None, str | float] = default(None)
    """For input that is written to the provider's cache. By default it is the input price."""
    above: "tuple[tuple[int, Prices], ...]" = ()
    """Pairs of a size and the prices for a request with more input tokens, in rising order."""
    search: Given[Decimal, str | float] = default(Decimal("0.01"))
    """US dollars for one web search that the vendor runs."""

    def __post_init__(self) -> None:
        for name in ("input", "output", "cache_read", "cache_write", "search"):
            if (price := getattr(self, name)) is not None:
                object.__setattr__(self, name, exact := Decimal(str(price)))
                if not exact.is_finite() or exact < 0:
                    raise ValueError(f"the {name} price must be zero or more")

    def cost(self, usage: Usage) -> Decimal:
        """Return what the tokens of one request cost, in US dollars."""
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
