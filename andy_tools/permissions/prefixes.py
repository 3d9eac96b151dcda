"""The words that name a command, for a rule that allows it with any arguments.

Only listed commands have such a rule: builds, tests, checks, and git's additive steps. Any other
might take a program, a deletion or an address as its next argument.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath


def _phrases(text: str) -> list[list[str]]:
    """`a b|c` is two phrases. Commas and line ends part the rest."""
    return [
        [*words[:-1], last]
        for words in filter(None, map(str.split, re.split("[,\n]", text)))
        for last in words[-1].split("|")
    ]


_COMMANDS = _phrases(
    """
    pytest|mypy|pyright|flake8|pylint|black|isort|unittest|lint-imports, ruff check|format
    jest|vitest|mocha|tsc|eslint|prettier|stylelint, biome check|lint|format, playwright test
    rspec|rubocop|phpunit|phpstan|shellcheck|gofmt|rustfmt|clang-format, golangci-lint run
    git add|commit|status, pre-commit run
    cargo build|check|clippy|test|bench|fmt|doc, cargo nextest run, go build|test|vet|fmt
    dotnet build|test|format, swift build|test, mix compile|test|format, zig test|fmt
    dart analyze|test|format, flutter analyze|test, deno check|test|lint|fmt
    npm test, pnpm test|build|lint, yarn test|build|lint, bun test
    """
)
# Each runs the command that follows it.
_RUNNERS = _phrases(
    "python -m, uv run, poetry run, pdm run, pipenv run, bundle exec, pnpm exec, npx|pnpm|yarn"
)
# Each runs the project's own script of the name that follows it.
_SCRIPT_RUNNERS = _phrases("npm run, pnpm run, yarn run")
_SCRIPT = re.compile(r"(build|check|compile|fmt|format|lint|test|type-?check)s?([:_-][\w:-]+)?")
_MAX_RUNNERS = 3


def prefix_of(argv: Sequence[str]) -> Sequence[str]:
    """Empty if only the exact command can be allowed."""
    start = 0
    for _ in range(_MAX_RUNNERS):
        if not (words := list(argv[start:])):
            break
        words[0] = re.sub(r"^python[\d.]+$", "python", PurePath(words[0]).name)
        if length := _begun(words, _COMMANDS):
            return argv[: start + length]
        if length := _begun(words, _SCRIPT_RUNNERS):
            is_known = any(map(_SCRIPT.fullmatch, words[length : length + 1]))
            return argv[: start + length + 1] if is_known else ()
        if not (length := _begun(words, _RUNNERS)):
            break
        start += length
    return ()


def _begun(words: list[str], phrases: list[list[str]]) -> int:
    """The length of the first phrase that the words begin with."""
    return next((len(phrase) for phrase in phrases if words[: len(phrase)] == phrase), 0)
