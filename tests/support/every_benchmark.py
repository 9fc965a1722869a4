"""One scripted endpoint that plays, keeps the record and judges for the sample tasks of three benchmarks.

Stored runs were made with it, so its replies must never change.
"""

import json
import zlib
from pathlib import Path

DATASETS = [
    dict(type="medcta.benchmarks.medcta.MedCTA", abbr="step", mode="every_with_gt"),
    dict(type="medcta.benchmarks.medcta.MedCTA", abbr="e2e", mode="every", tool_server="replay"),
    dict(type="medcta.benchmarks.medagentbench.MedAgentBench", abbr="ehr"),
    dict(
        type="medcta.benchmarks.medrbench.MedRBench",
        abbr="one_turn",
        mode="one_turn",
        only_metrics=["accuracy"],
        search="off",
    ),
]


def script(body):
    messages = body["messages"]
    text, turn = json.dumps(messages), sum(message["role"] == "assistant" for message in messages)
    if "response_format" in body:
        # The verdict depends on the exact prompt, so another wording would show in the scores.
        roll = zlib.crc32(text.encode())
        return json.dumps({"reason": "scripted", "score": roll % 5 / 4, "correct": bool(roll % 2)})
    if body["model"] == "judge":
        return "The blood count is normal."
    thinking = f"<think>{'I weigh the case. ' * 30}{zlib.crc32(text.encode())}</think>"
    if "FHIR" in text:
        return thinking + ("FINISH([-1])" if turn else "GET http://ehr.test/fhir/Patient?family=Nobody")
    if "Chain of Thought" in text:
        asked = "" if turn else "\n\n### Additional Information Required:\n1. A blood count"
        return f"{thinking}### Chain of Thought:\n<step 1> I think.\n\n### Conclusion:\nA cold{asked}"
    action = 'Action: Calculator\nAction Input: {"expression": "1 + 1"}'
    return f"{thinking}Thought: next\n{'Final Answer: 2' if turn else action}"


def config(url, limit=2, datasets=DATASETS, **top):
    return {
        "datasets": [{**entry, "path": "sample", "limit": limit} for entry in datasets],
        "models": [dict(type="medcta.llms.OpenAI", path="scripted", base_url=url)],
        "judge": dict(type="medcta.llms.OpenAI", path="judge", base_url=url),
        "baselines": False,
        **top,
    }


def save(variables, name="config.py"):
    Path(name).write_text("".join(f"{key} = {value!r}\n" for key, value in variables.items()))
    return name
