"""An airline's front desk hands each customer to the agent that can help."""

from typing import Any

from andy_engine import AgentDefinition, AndyContainer
from andy_engine.testing import ScriptedProvider, call


def look_up_rule(topic: str) -> str:
    """Find the airline's rule on a topic."""
    return "One bag of up to 23 kg." if "bag" in topic else "There is no such rule."


def change_seat(booking: str, seat: str) -> str:
    """Move a passenger."""
    return f"Booking {booking} now has seat {seat}."


desk = AgentDefinition("desk", tool_selection=[], handoffs=["rules", "seats"])
rules = AgentDefinition(
    "rules", description="Explains the rules.", tool_selection=["look_up_rule"], handoffs=["desk"]
)
seats = AgentDefinition(
    "seats", description="Changes seats.", tool_selection=["change_seat"], handoffs=["desk"]
)
container = AndyContainer(tools=[look_up_rule, change_seat], agents=[desk, rules, seats])
move = call("change_seat", booking="LX7", seat="12A")
script: list[Any] = [call("transfer_to_seats"), "Which one?", move, "You are in 12A."]
if not container.settings().model:  # with no ANDY_MODEL, a script stands in
    container.llm_provider.override(ScriptedProvider(script))

agent = container.agent(desk)
for message in "I want another seat.", "12A, please. My booking is LX7.":
    result = agent.process_message_sync(message)
    print(f"{result.agent}: {result.response}")
