"""Scripted models that call tools natively, whichever framework asks. They read only the request."""

import json
import uuid

from medcta.benchmarks.medagentbench.reference import reference
from medcta.types import Message, Request
from tests.support.medcta_scripts import locate
from tests.support.servers import completion


class ToolCallingModel:
    """A `ChatServer`'s script. `plan(task, results)` returns the answer, or a tool's name and arguments.

    `tokens` are the input and output tokens that it has reported.
    """

    def __init__(self, plan):
        self.plan, self.tokens = plan, [0, 0]

    def __call__(self, body):
        task, *results = (m["content"] for m in body["messages"] if m["role"] in ("user", "tool"))
        step = self.plan(task, [text.removeprefix("Observation:\n") for text in results])
        offered = [tool["function"]["name"] for tool in body.get("tools", ())]
        if isinstance(step, str) and "final_answer" in offered:  # smolagents
            step = "final_answer", {"answer": step}
        usage = len(json.dumps(body)) // 4, len(str(step)) // 4
        self.tokens = [total + count for total, count in zip(self.tokens, usage, strict=True)]
        if isinstance(step, str):
            return completion(step, usage=usage)
        function = {"name": step[0], "arguments": json.dumps(step[1])}
        call = {"id": f"call_{uuid.uuid4().hex[:8]}", "type": "function", "function": function}
        return completion(finish="tool_calls", usage=usage, tool_calls=[call])


def medagentbench_plan(task, results):
    """The reference agent, with its text commands turned into tool calls."""
    told = [task, *(f"Result:\n{text}" for text in results)]
    command = reference(Request(tuple(Message("user", text) for text in told)))
    if command.startswith("GET "):
        return "follow_link", {"url": command.removeprefix("GET ")}
    if command.startswith("POST "):
        resource = json.loads(command.partition("\n")[2])
        return f"create_{resource['resourceType']}", resource
    return command.removeprefix("FINISH(").removesuffix(")")


def medcta_plan(tasks):
    """Makes the reference's calls, and answers with the last tool's result."""

    def plan(task, results):
        task_id, _ = locate(tasks, {"messages": [{"role": "user", "content": task}]})
        calls = [m["tool_calls"][0]["function"] for m in tasks[task_id]["dialogs"] if "tool_calls" in m]
        if len(results) == len(calls):
            return f"{results[-1]} mg"
        return calls[len(results)]["name"], calls[len(results)]["arguments"]

    return plan


def medrbench_plan(task, results):
    if not results:
        return "request_information", {"request": "1. Urinary antigen"}
    return f"### Reasoning:\n<step 1> The keeper said: {results[0]}\n\n### Answer:\nPneumonia"
