"""How far Andy's first, uncalibrated estimate is from real tokenizers: true count / estimate."""

import base64
import inspect
import json
import os
import random
import string
from pathlib import Path

from andy_engine.context.tokens import text_weight

os.environ["LITELLM_OFFLINE_MODE"] = "true"


def samples():
    chance = random.Random(0)
    orders = [{"id": f"A-{n}", "total": chance.random() * 99, "status": "sent"} for n in range(200)]
    return {
        "English": (Path(__file__).parents[1] / "design/architecture.md").read_text(),
        "Python": inspect.getsource(json.decoder),
        "JSON": json.dumps(orders),
        "Chinese": "今天的会议推迟到下午三点。请提前准备好季度报告和客户名单。" * 50,
        "Russian": "Встреча перенесена на три часа. Подготовьте отчёт и список клиентов. " * 50,
        "base64": base64.b64encode(chance.randbytes(6000)).decode(),
        "random letters": "".join(chance.choices(string.ascii_lowercase, k=6000)),
        "emoji": "".join(chr(chance.randrange(0x1F300, 0x1F5FF)) for _ in range(1000)),
    }


def main():
    from litellm import encoding
    from tokenizers import Tokenizer

    small = Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-1.7B-Instruct")
    print("| text | cl100k_base | SmolLM2 |\n|---|---|---|")
    for name, text in samples().items():
        counts = len(encoding.encode_ordinary(text)), len(small.encode(text).ids)
        print(
            f"| {name} |", " | ".join(f"{count / text_weight(text):.2f}" for count in counts), "|"
        )


if __name__ == "__main__":
    main()
