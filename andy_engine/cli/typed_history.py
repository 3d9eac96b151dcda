"""Earlier input, in one file for both terminals."""

from pathlib import Path

import platformdirs
from prompt_toolkit.history import FileHistory, History, InMemoryHistory


def history_in(data: Path | None) -> History:
    file = (data or platformdirs.user_data_path("andy")).expanduser() / "history"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600)
    except OSError:
        return InMemoryHistory()
    return FileHistory(file)
