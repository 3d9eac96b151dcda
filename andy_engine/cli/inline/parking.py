"""Keeping the lines above the prompt erasable when the terminal is resized.

A terminal that narrows wraps those lines again, and says so late. Counting rows up from the
prompt then falls short. A cursor that waits on the first of them moves with it instead.
"""

from prompt_toolkit.output.vt100 import Vt100_Output

_DOWN = "\x1bD"  # unlike a cursor key's code, it scrolls if the screen has become shorter


class ParkingOutput(Vt100_Output):
    _rows_up = 0

    def park(self, rows_up: int) -> None:
        """Until anything else is written."""
        self.hide_cursor()
        self.cursor_up(rows_up)
        self.flush()
        self._rows_up = rows_up

    def erase_down(self) -> None:
        """From the second column, since from the corner tmux copies the screen to its history."""
        self.write_raw("\x1b[K\x1b[C\x1b[J\r")

    def write_raw(self, data: str) -> None:
        super().write_raw(self._way_back() + data)

    def write(self, data: str) -> None:
        self.write_raw("")
        super().write(data)

    def _way_back(self) -> str:
        rows, self._rows_up = self._rows_up, 0
        return _DOWN * rows
