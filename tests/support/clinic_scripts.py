"""Scripted parts for AgentClinic."""

import json
import re


def text_of(body):
    return "\n".join(message["content"] or "" for message in body["messages"])


def between(tag, text):
    return re.search(rf"<{tag}>\n(.*?)\n?</{tag}>", text, re.S)[1]


def role_of(body):
    text = text_of(body)
    return "patient" if "<notes>" in text else "reader" if "<examination>" in text else "judge"


def staff(body):
    """The patient, the measurement reader, and a judge that looks for the reference's words."""
    text, role = text_of(body), role_of(body)
    if role != "judge":
        return f"{role} answers {len(between('doctor', text))}"
    answer = between("answer", text).lower()
    listed = "lists alternatives" in text and " or " in answer
    return json.dumps(
        {"reason": "scripted", "correct": between("reference", text).lower() in answer and not listed}
    )


def doctor(*replies):
    """Gives these replies in order, and then repeats the last."""
    return lambda body: replies[
        min(sum(m["role"] == "assistant" for m in body["messages"]), len(replies) - 1)
    ]


def outside_doctor(task):
    """Asks, tests, and then asks until it is refused. It knows only the first synthetic case."""
    said = [task.tools["ask_patient"]("Where does it hurt?"), task.tools["request_test"](test="Joint fluid")]
    while not said[-1].startswith("Error"):
        said.append(task.tools["ask_patient"]("Anything else?"))
    return "Gout" if said[:2] == ["patient answers 19", "reader answers 11"] else "Unknown"
