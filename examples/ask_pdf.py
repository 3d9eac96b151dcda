"""A question about a PDF."""

from pathlib import Path

from andy_engine import AndyContainer
from andy_engine.testing import ScriptedProvider
from andy_tools import File

container = AndyContainer()
if not container.settings().model:  # with no ANDY_MODEL, a script stands in
    container.llm_provider.override(ScriptedProvider(["The total is 42 euros."]))

invoice = File.from_path(Path(__file__).with_name("invoice.pdf"))
print(container.agent().process_message_sync(["What is the total?", invoice]).response)
