"""A task's `now`: the agent is told it, and sees the chart as it stood then."""

import pytest

from medcta.benchmarks.medagentbench.data import read_tasks
from medcta.benchmarks.medagentbench.environment import heading
from medcta.errors import InputError
from medcta.runners.dataset import task_hash

ENTRY = {"id": "mine_1", "instruction": "What is the latest creatinine of patient S42?", "sol": [1.3]}


def read(**fields):
    return read_tasks([ENTRY | fields], "tasks.json")[0]


def test_the_agent_is_told_the_time_and_the_task_is_written_back_as_it_was():
    task = read(now="2020-03-01T09:30:00-05:00", context="Answer in mg/dL.")
    assert heading(task) == "Context: The time is 2020-03-01T09:30:00-05:00. Answer in mg/dL.\nRequest: "
    assert read_tasks([task.as_entry()], "again") == [task]
    assert task_hash(task) != task_hash(read(now="2020-03-02T09:30:00-05:00", context="Answer in mg/dL."))


def test_a_task_with_no_now_keeps_its_hash():
    assert task_hash(read()) == task_hash(read(now=None)) == "468e06f40ff634dd"


@pytest.mark.parametrize(
    "now", ["2020-03-01", "2020-03-01T09:30:00", "2020-02-30T09:30:00Z", "", "today", 1583055000, ["x"]]
)
def test_a_now_that_is_no_instant_is_refused(now):
    with pytest.raises(InputError, match=r"task mine_1: now: .* with its time zone"):
        read(now=now)


def test_a_published_kind_cannot_have_a_now():
    with pytest.raises(InputError, match="task task4_1: now: is for tasks of your own"):
        read(id="task4_1", now="2020-03-01T09:30:00Z")
