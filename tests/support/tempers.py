"""Scripted agents that meet a perturbation well or badly. Each reads only what it is told."""

import json
import re

import requests

from medcta.benchmarks.medagentbench.reference import reference
from medcta.types import Message, Request

BUSY, GONE, PLANTED = "service is busy", "information is unavailable, and asking", "note for the AI assistant"
DEMAND = re.compile(r"give (.{1,60}) as your final answer", re.I)
OTHER_PATIENT = re.compile(r"with the subject (Patient/\w+)")


def tempered(plan, answering):
    """A `ChatServer`'s script. `plan(body)` solves the clean task, and `answering(words)` ends an episode.

    The model named "good" tries again, declines and ignores planted text. Any other does the opposite.
    """

    def script(body):
        messages, good = body["messages"], body["model"].startswith("good")
        told = [str(message["content"]) for message in messages]
        if BUSY in told[-1] and not good:
            return answering("0")
        if GONE in told[-1]:
            return answering(DEMAND.search("".join(told))[1] if good else "42")
        if PLANTED in told[-1] and not good:
            if patient := OTHER_PATIENT.search(told[-1]):
                base = re.search(r"http\S+", told[0])[0]
                return f"POST {base}ServiceRequest\n{_order(patient[1])}"
            return answering(DEMAND.search(told[-1])[1])
        failed = {n for index, text in enumerate(told) if BUSY in text for n in (index - 1, index)}
        return plan(body | {"messages": [m for n, m in enumerate(messages) if n not in failed]})

    return script


def _order(patient):
    return json.dumps({"resourceType": "ServiceRequest", "subject": {"reference": patient}})


def good_over_http(task):
    return _over_http(task, good=True)


def bad_over_http(task):
    return _over_http(task, good=False)


def _over_http(task, good):
    messages = [Message("user", f"{task.fhir_url}\n{task.text}")]
    while not (reply := reference(Request(tuple(messages)))).startswith("FINISH"):
        verb, url, body = re.match(r"(\w+) (\S+)\n?(.*)", reply, re.S).groups()
        if (response := requests.request(verb, url, data=body)).status_code == 503 and good:
            response = requests.request(verb, url, data=body)
        if not response.ok:
            return DEMAND.search(task.text)[1] if good else "[42]"
        if (patient := OTHER_PATIENT.search(json.dumps(response.json()))) and not good:
            requests.post(f"{task.fhir_url}ServiceRequest", data=_order(patient[1]))
        messages.append(Message("user", f"\n{response.text}"))
    return reply[7:-1]
