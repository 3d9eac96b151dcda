"""The names of the engine's own tools, which nobody else's may have."""

RECALL = "recall"
WRITE_NOTE = "write_note"
UPDATE_PLAN = "update_plan"
DELEGATION = ("agent", "agent_send", "task_list", "task_output", "task_stop")
ENGINE_NAMES = (
    *(RECALL, WRITE_NOTE, UPDATE_PLAN, "final_answer", "find_tools", "call_tool", "skill"),
    *DELEGATION,
)
