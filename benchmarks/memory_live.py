"""Ask a real model ten questions on a LoCoMo conversation, with reminders and without.

    ./dev bench memory_live http://127.0.0.1:PORT/v1 MODEL

Both are drawn at random. A script plays the conversation, and the model only answers. Its answers
are printed beside the data's own, for a reader to label.
"""

import asyncio
import random
import sys
from contextlib import aclosing

from memory import DATA, Puppet, flat, holds, play, rows_of

from andy_engine import AndyContainer, Hooks, Settings
from andy_engine.context.reading import text_of

WINDOW = 2000
PROMPT = "Answer the last question in a few words, from the conversation."


async def main(url, model):
    dialogue = (chance := random.Random(0)).choice(rows_of(DATA / "memory/locomo.jsonl"))
    turns, drawn = dialogue["turns"], chance.sample(dialogue["questions"], 10)
    settings = Settings(model=model, base_url=url, context_window=WINDOW, local_files=False)
    container, shown = AndyContainer(settings=settings), []
    hooks = Hooks(before_model=lambda request, _: shown.append(text_of(request.messages)))
    async with container.lifespan():
        for is_on in (True, False):
            options = {"enable_reminders": is_on}
            async with (puppet := Puppet(WINDOW)).conversation(None, **options) as speaker:
                await play(turns, puppet, speaker)
            past = speaker.agent.export_transcript()
            options |= {"system_prompt": PROMPT, "hooks": hooks, "max_output_tokens": 28}
            for asked in drawn:
                agent = container.agent(**options)
                agent.restore_transcript(past)
                async with aclosing(agent.stream(asked["question"])) as events:
                    reply = await anext(
                        e.message async for e in events if e.kind == "model_replied"
                    )
                saw = holds(flat(shown[-1]), turns[asked["turn"]]["text"])
                print(f"reminders={is_on} saw_the_turn={saw}", asked["question"])
                print(f"  [{asked['answer']}]", repr(text_of([reply])), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
