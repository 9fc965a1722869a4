import json
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medcta.benchmarks.medagentbench import SampleStatus
from medcta.benchmarks.medagentbench.commands import MAX_CALLS, read_text_command
from medcta.benchmarks.medagentbench.reference import reference
from medcta.benchmarks.medagentbench.views import view_episode
from medcta.types import FunctionCall, Reply
from tests.support.fhir_scripts import saying


@dataclass
class Replying:
    replies: list
    requests: list = field(default_factory=list)

    async def chat(self, request):
        self.requests.append(request)
        reply = self.replies[len(self.requests) - 1]
        return Reply(content=reply) if isinstance(reply, str) else reply


def calling(*calls):
    return Reply(
        calls=[
            FunctionCall(
                id=f"c{n}", name=name, arguments=given if isinstance(given, str) else json.dumps(given)
            )
            for n, (name, given) in enumerate(calls)
        ]
    )


@pytest.mark.parametrize(
    ("reply", "verb", "url", "body"),
    [
        (" GET u?name=a b\r\n", "GET", "u?name=a b", ""),
        ("```tool_code\nGET u\n```", "GET", "u", ""),
        ("```GET u```", "GET", "u", ""),
        ("POST u\r\n```json\n{}\n```", "POST", "u", "\n{}"),
        ('```\nFINISH([1, "(a)"])\n```', "FINISH", "", '[1, "(a)"]'),
        ("FINISH(unquoted)", "FINISH", "", "unquoted"),
        ("GETTING it", "GET", "TING it", ""),
        ("GET u\nFINISH([])", "GET", "u", ""),
        ("FINISH([]) ok", "FINISH", "", "[]"),
        ("```json\nFINISH([2])\n```", "FINISH", "", "[2]"),
        ("I call FINISH([1]) later.\n**GET h://u/a?b=c**", "GET", "h://u/a?b=c", ""),
        ("First `GET http://u/a?b=c`, and then I decide.", "GET", "http://u/a?b=c", ""),
        ('Ordering.\nPOST h://u/a\n{"b": "}"}\nDone.', "POST", "h://u/a", '{"b": "}"}'),
        ('POST h://u/a {"b": 1}', "POST", "h://u/a", '{"b": 1}\n'),
        ("So the answer is FINISH( [1] ).", "FINISH", "", "[1]"),
        *(
            (text, "invalid", "", "")
            for text in ("", "get u", "So: GET u", "Well.\nGET requests are free.", "I will FINISH(soon).")
        ),
    ],
)
def test_the_tolerant_reading_takes_a_replys_first_command(reply, verb, url, body):
    command = read_text_command(reply)
    assert (command.verb, command.url, command.body) == (verb, url, body)


def test_the_first_message_holds_the_protocol_and_the_task(ward):
    task, model = ward.task(5), Replying(["FINISH([])"])
    ward.play(task, model)
    (message,) = model.requests[0].messages
    for part in ("GET url", "POST url", "FINISH([", f"POST {ward.base}MedicationRequest", task.context):
        assert part in message.content
    assert message.content.endswith(task.instruction)


@pytest.mark.parametrize(
    ("replies", "status"),
    [
        (["<think>POST nothing</think>FINISH([])"], SampleStatus.COMPLETED),
        (["Let me look."], SampleStatus.AGENT_INVALID_ACTION),
        (["GET nowhere"] * 3, SampleStatus.TASK_LIMIT_REACHED),
        (["GET nowhere", Reply(finish="context_overflow")], SampleStatus.AGENT_CONTEXT_LIMIT),
        ([Reply(finish="refusal")], SampleStatus.TASK_ERROR),
    ],
)
def test_only_a_completed_episode_can_pass(ward, replies, status):
    grader = ward.play(ward.task(5, "never done"), model := Replying(replies), max_round=3)
    scores = grader.scores()
    assert (grader.episode.status, len(model.requests)) == (status, len(replies))
    assert scores["SuccessRate"].value == (status is SampleStatus.COMPLETED)
    assert scores[f"status_{status.name.lower()}"].value == 1
    failure = "no lookup" if status is SampleStatus.COMPLETED else status
    assert view_episode(grader.task, grader.episode, scores).failure == failure


def test_a_write_is_recorded_and_never_sent(ward):
    task = ward.task(3)
    write = ward.play(task, reference).writes[0].text
    grader = ward.play(task, model := Replying([write[:-1], write, "FINISH([])"]))
    refused, accepted = (request.messages[-1].content for request in model.requests[1:])
    assert "POST request accepted" in accepted and "POST request accepted" not in refused
    assert grader.fault(()) is None
    assert json.loads(ward.get(f"{ward.base}Observation?patient={task.mrn}").text)["total"] == 0


def test_native_calls_are_graded_as_their_commands(ward):
    task = ward.task(9, "low")
    _, drug, test, finish = (command for command, _ in ward.play(task, reference).steps)
    search = {
        "patient": task.mrn,
        "code": "K",
        "date": ["ge2020-01-01T00:00:00+00:00", "lt2030"],
        "_count": 9,
    }
    model = Replying(
        [
            calling(("search_Observation", search), ("create_ServiceRequest", "{broken")),
            calling(("follow_link", {"url": f"{ward.base}Patient/{task.mrn}"})),
            calling(("create_MedicationRequest", drug.value), ("create_ServiceRequest", test.value)),
            calling(("finish", {"answers": finish.value})),
        ]
    )
    scores = ward.play(task, model, native=True).scores()
    assert scores["SuccessRate"].value == scores["SuccessRate_corrected"].value == 1
    _, said, found, refused = model.requests[1].messages
    assert said.calls[1].arguments == "{}"
    assert (found.role, found.call_id, refused.call_id) == ("tool", "c0", "c1")
    assert '"total":3' in found.content and "birthDate" in model.requests[2].messages[-1].content


@pytest.mark.parametrize(
    "calls", [[("unknown", {})], [("search_Patient", "[1]")], [("search_Patient", {})] * (MAX_CALLS + 1)]
)
def test_a_call_that_means_nothing_is_an_invalid_action(ward, calls):
    grader = ward.play(ward.task(1), Replying([calling(*calls)]), native=True)
    assert grader.episode.status is SampleStatus.AGENT_INVALID_ACTION


PIECES = [
    "GET ",
    "POST ",
    "FINISH(",
    ")",
    "[",
    "]",
    "\n",
    "```",
    "{}",
    "Observation",
    "?",
    "&",
    "=",
    "_offset",
]


@given(st.lists(st.sampled_from([*PIECES, "<base>", "GET <base>"]) | st.text(max_size=3), max_size=9))
def test_no_reply_breaks_an_episode(ward, pieces):
    reply = "".join(pieces).replace("<base>", ward.base)
    grader = ward.play(ward.task(9, "low"), saying(reply, "FINISH([])"))
    assert view_episode(grader.task, grader.episode, grader.scores()).failure
