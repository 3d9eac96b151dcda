"""Tokens and money spent."""

from decimal import Decimal

from andy_tools.support.frozen import frozen


@frozen
class Usage:
    """The tokens and money that one or more requests used. Add two together with `+`."""

    input_tokens: int = 0
    """All input, including what was read from or written to the provider's cache."""
    output_tokens: int = 0
    """All output, including reasoning."""
    cache_read_tokens: int = 0
    """The part of the input that was read from the provider's cache."""
    cache_write_tokens: int = 0
    """The part of the input that was written to the provider's cache."""
    reasoning_tokens: int = 0
    """The part of the output that was reasoning."""
    cost: Decimal | None = Decimal(0)
    """US dollars, or None when a model's price is unknown."""
    estimated: bool = False
    """Some of the counts are Andy's estimate, because the provider reported none."""

    @property
    def total_tokens(self) -> int:
        """The input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.estimated or other.estimated,
        )


NO_USAGE = Usage()


def in_words(usage: Usage) -> str:
    cost = "an unknown cost" if usage.cost is None else f"${usage.cost:.4f}"
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {cost}"
