"""Names that mean the same however they are spelt, by the rules that the settings follow."""

from pathlib import Path


def normal(key: str) -> str:
    """`Base-URL` means `base_url`, and so it is with the names of instances and types."""
    return key.lower().replace("-", "_")


def named(folder: Path, name: str) -> Path:
    """The file of that name in any letter case, or else the path for a new one."""
    if (folder / name).exists():
        return folder / name
    found = (path for path in folder.glob("*") if path.name.lower() == name.lower())
    return min(found, default=folder / name)
