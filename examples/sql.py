"""The model writes SQL, and is sent back until the database accepts it."""

import sqlite3

from pydantic import BaseModel

from andy_engine import AndyContainer, RunInfo
from andy_engine.testing import ScriptedProvider, call
from andy_tools import Refuse

SCHEMA = "create table logs (level text, message text)"
database = sqlite3.connect(":memory:")
database.execute(SCHEMA)


class Query(BaseModel):
    sql: str


def check(query: Query, run: RunInfo) -> Refuse | None:
    try:
        database.execute(f"explain select * from ({query.sql})")
    except sqlite3.Error as error:
        print("Refused:", error)
        return Refuse(f"Write one valid select: {error}")
    return None


container = AndyContainer()
tries = [f"select count(*) from logs where {column} = 'error'" for column in ("kind", "level")]
if not container.settings().model:  # with no ANDY_MODEL, a script stands in
    container.llm_provider.override(ScriptedProvider(call("final_answer", sql=s) for s in tries))

agent = container.agent(system_prompt=SCHEMA, output_type=Query, validate_output=check)
print(agent.process_message_sync("How many errors are there?").output)
