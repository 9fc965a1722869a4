"""Scripted judges of final answers, for `medcta judge-check`."""

import json
import re


def tagged(body, *tags):
    prompt = body["messages"][-1]["content"]
    return [re.search(rf"<{tag}>\n(.*)\n</{tag}>", prompt, re.S)[1] for tag in tags]


def judging(accepts):
    def script(body):
        right = accepts(*tagged(body, "reference", "answer"))
        return json.dumps({"reason": "scripted", "score": int(right), "correct": right})

    return script


EXACT = judging(lambda reference, answer: answer == reference.strip())


def failed(out):
    return set(re.findall(r"^(\S.*?)  .*FAIL$", out, re.M))


def row(out, name):
    """The cells after `name` in the printed tables."""
    return re.split(r"  +", re.search(rf"^{re.escape(name)}  +(.*)$", out, re.M)[1])
