"""The manual's pages, and the code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("design/*.md")),
]
TUTORIAL = ROOT / "docs/tutorial.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def save(listing):
    """Write one of the tutorial's listings to the file that its first line names."""
    name, continued = re.match(r"# (\S+?)(, continued)?\n", listing).groups()
    with open(name, "a" if continued else "w") as file:
        file.write(listing)
