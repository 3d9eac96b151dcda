"""Editing one cell of a Jupyter notebook."""

import hashlib
import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from andy_tools.builtin.common import cleared
from andy_tools.builtin.editable import EDITING, TextFile
from andy_tools.builtin.edits import Edit
from andy_tools.builtin.files import edits
from andy_tools.context import ToolContext
from andy_tools.results import ToolError
from andy_tools.tool import tool


@tool(_accesses=edits, _plan=lambda _, real, a: [_edited(real, **a)])
def edit_notebook(
    context: ToolContext,
    path: str,
    cell: Annotated[int, Field(ge=0)],
    source: str = "",
    action: Literal["replace", "insert", "delete"] = "replace",
    cell_type: Literal["code", "markdown"] | None = None,
) -> str:
    """Replace, insert or delete a notebook's cell, counted from 0. Its output is cleared."""
    with cleared(context, "write", path) as real, EDITING:
        _edited(real, path, cell, source, action, cell_type).make(context)
    return f"Done: {action} cell {cell} of {path}."


def _edited(
    real: Path, path: str, cell: int, source: str, action: str, cell_type: str | None
) -> Edit:
    file = TextFile.load(real)
    try:
        notebook = json.loads(file.text)
        cells = notebook["cells"] = [dict(each) for each in notebook["cells"]]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise ToolError(f"{path} is not a Jupyter notebook of format 4.") from None
    if cell >= len(cells) + (action == "insert"):
        raise ToolError(f"There is no cell {cell}: the notebook has {len(cells)}.")
    if action == "insert":
        # Not random, so that the cell that a person approves is the one that is written.
        name = hashlib.sha256(json.dumps([file.text, cell, source]).encode()).hexdigest()[:8]
        cells.insert(cell, {"id": name} if notebook.get("nbformat_minor", 0) >= 5 else {})
    cells[cell : cell + 1] = [] if action == "delete" else [_filled(cells[cell], source, cell_type)]
    indent = re.search(r"\n([ \t]+)", file.text)
    text = json.dumps(notebook, indent=indent and indent[1], ensure_ascii=False)
    return Edit(real, file, file.changed([(0, len(file.text.rstrip()), text)]))


def _filled(cell: dict[str, Any], source: str, cell_type: str | None) -> dict[str, Any]:
    kind = cell_type or cell.get("cell_type", "code")
    filled = {"metadata": {}, **cell, "cell_type": kind, "source": source.splitlines(keepends=True)}
    filled = {
        key: value for key, value in filled.items() if key not in ("outputs", "execution_count")
    }
    if kind == "code":
        filled |= {"execution_count": None, "outputs": []}
        filled.pop("attachments", None)
    return dict(sorted(filled.items()))
