import asyncio
import contextlib

import pytest

from medcta.agents import FunctionCalling, RecordedModel
from medcta.agents.builtin import UsualWay, usual_agent
from medcta.benchmarks import Session, Transcript
from medcta.benchmarks.medagentbench import MedAgentBench
from medcta.benchmarks.medagentbench.connection import embedded
from medcta.benchmarks.medagentbench.environment import Ehr
from medcta.benchmarks.medagentbench.functions import OUR_FUNCTIONS, read_functions
from medcta.benchmarks.medagentbench.grading import Grader
from medcta.benchmarks.medagentbench.synthetic import assign_scenarios, complete_records, fresh_tasks
from medcta.benchmarks.medagentbench.task_set import TaskSet
from medcta.benchmarks.medagentbench.tasks import LABS, EhrEpisode
from medcta.benchmarks.playing import play_episode
from medcta.files import read_json
from medcta.llms.scripted import Script


class Ward:
    """The synthetic tasks and an embedded server with their charts, for playing single episodes by HTTP."""

    def __init__(self, runner, stack):
        self.tasks, self.run = fresh_tasks(0), runner.run
        self.scenarios = assign_scenarios(self.tasks, 0)
        opened = embedded(complete_records(self.tasks, [], 0), 0)
        self.connection = self.run(stack.enter_async_context(opened))
        self.base = self.connection.shown
        self.functions = read_functions(read_json(OUR_FUNCTIONS), "ours")

    def task(self, kind, scenario=None):
        return next(
            task
            for task in self.tasks
            if task.kind == kind and scenario in (None, self.scenarios.get((task.mrn, LABS.get(kind))))
        )

    def get(self, url, **options):
        return self.run(self.connection.client.get(url, self.base, **options))

    def play(self, task, agent, native=False, max_round=8):
        """`agent` is a model, or a function from a request to a reply's text. Returns its grader."""
        return Grader(task, self.run(self._play(task, agent, native, max_round)))

    async def _play(self, task, agent, native, max_round):
        llm = agent if hasattr(agent, "chat") else Script(agent)
        model = RecordedModel(llm, usual_agent(FunctionCalling if native else UsualWay))
        benchmark = MedAgentBench(path="sample", max_round=max_round)
        vars(benchmark)["_data"] = TaskSet(functions=self.functions)
        session = Session(
            Ehr(self.connection, self.functions, "", 2**24).environment, {}, benchmark._final_state
        )
        transcript = await play_episode(benchmark, session, task, model)
        return EhrEpisode.of(Transcript.model_validate_json(transcript.model_dump_json()))


@pytest.fixture(scope="session")
def ward():
    stack = contextlib.AsyncExitStack()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        yield Ward(runner, stack)
        runner.run(stack.aclose())
