"""Recall from the store's own index, and across an owner's sessions."""

import json

import pytest

from andy_engine import Hooks
from andy_engine.testing import call
from andy_tools import Refuse
from tests.support.agents import results, visible_text

SAID = [
    "The invoice was cancelled on Monday.",
    json.dumps({"name": "Müller"}),
    "Write to ada@example.com about order A-1042/b.",
    "我的护照号码在抽屉里",
    "Die Rechnungen liegen im Schrank.",
]


async def test_word_forms_accents_identifiers_and_scripts_are_found_in_another_process(replica):
    sessions, _ = await replica(["Noted."] * 12)
    session = await sessions.open(
        "s", max_context_tokens=3000, max_output_tokens=100, enable_reminders=False
    )
    for text in [*SAID, *["filler words " * 150] * 7]:
        await session.run(text)
    queries = [
        "cancelling invoices",
        "muller",
        "A-1042",
        "护照",
        "Rechnung",
        "it's \" ( * : & | ! NEAR",
        "the",
    ]
    sessions, llm = await replica(
        [step for q in queries for step in (call("recall", query=q), "ok")]
    )
    for _ in queries:
        assert (await (await sessions.get("s")).run("Find it")).success
    found = [results(request)[-1] for request in llm.requests[1::2]]
    for result, expected in zip(
        found, ["invoice", "Müller", "A-1042", "抽屉", "Schrank"], strict=False
    ):
        assert expected in result.text.split("\n\n")[0]
    assert not any(result.is_error for result in found)


async def test_memory_reaches_the_owners_other_sessions_until_they_are_deleted(replica, sql):
    sessions, llm = await replica(["Noted."] * 3 + [call("recall", query="parrot"), "ok"] * 2)
    ada = sessions.owned_by("ada")
    await (await ada.open("old")).run("My parrot is called Pickle.")
    await (await sessions.owned_by("bob").open("old")).run("My parrot is called Rex.")
    await (await sessions.open("unowned")).run("My parrot is called Max.")

    await (await ada.open("new", enable_memory=True)).run("What is my parrot called?")
    assert "[another conversation, user] My parrot is called Pickle" in visible_text(
        llm.requests[3]
    )
    assert "Pickle" in results(llm.requests[4])[0].text
    assert not any(name in visible_text(llm.requests[4]) for name in ("Rex", "Max"))

    for name in ("old", "new"):
        await ada.delete(name)
    assert sql("select count(*) from andy_passages") == [(0,)]
    await (await ada.open("newer", enable_memory=True)).run("What is my parrot called?")
    assert "Pickle" not in visible_text(llm.requests[-1])


@pytest.mark.parametrize("way", ["refused", "cleared", "not asked for"])
async def test_memory_leaves_out_what_was_refused_cleared_or_not_asked_for(replica, way):
    sessions, llm = await replica(["ok"] * 2)
    refusing = Hooks(before_model=lambda *_: Refuse("No.") if way == "refused" else None)
    await (old := await sessions.owned_by("ada").open("old", hooks=refusing)).run(
        "The parrot is Pickle."
    )
    if way == "cleared":
        await old.clear()
    new = await sessions.owned_by("ada").open("new", enable_memory=way != "not asked for")
    assert (await new.run("The parrot?")).success and "Pickle" not in visible_text(llm.requests[-1])


async def test_an_embedder_finds_a_stored_passage_by_meaning(replica):
    def embed(texts):
        return [[float("bird" in text or "parrot" in text), 0.1] for text in texts]

    sessions, llm = await replica([*["ok"] * 8, call("recall", query="bird"), "ok"])
    options = {"max_context_tokens": 3000, "max_output_tokens": 100, "enable_reminders": False}
    session = await sessions.open(embedder=embed, **options)
    for text in ["The parrot is Pickle.", *["filler words " * 150] * 7, "Find it"]:
        await session.run(text)
    assert "Pickle" in results(llm.requests[-1])[-1].text
