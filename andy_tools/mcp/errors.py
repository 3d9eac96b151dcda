"""What can go wrong with an MCP server."""


class McpError(RuntimeError):
    """An MCP configuration is wrong, or a server cannot be used. The message holds no secret."""


class LoginRequiredError(McpError):
    """The server wants a token that we do not have."""

    def __init__(self, message: str, challenge: object = None) -> None:
        super().__init__(message)
        self.challenge = challenge
