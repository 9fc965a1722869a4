"""Playing one episode of any benchmark with any agent. Runs, dry runs and training all come through here."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_jsonable_python

from medcta.agents import Dialect, RecordedModel
from medcta.agents.builtin import Prompted, UsualWay, usual_agent
from medcta.agents.choice import TEXT, as_agent
from medcta.agents.contract import AgentSettings, Recorder, Terms
from medcta.agents.loop import CLOSING, as_native_calls, with_closing
from medcta.agents.own import OwnAgent
from medcta.benchmarks.base import Benchmark, Session
from medcta.benchmarks.context import RunContext
from medcta.environments import Environment, PerturbationRules, Step, ToolEnvironment, Wrapper
from medcta.environments.contract import MAX_OUTAGES
from medcta.environments.perturbations import WRAPPERS, Perturbation, PerturbationLog
from medcta.environments.tools import OPENING
from medcta.environments.transcript import Transcript
from medcta.hosts import Reaching
from medcta.llms.spec import ModelSpec
from medcta.parallel import together
from medcta.types import Message, Score, Task

_LOG = "perturbation"
"""The key of a transcript's `wrapped` that holds its `PerturbationLog`."""
_PARALLEL_SECONDS = 0.2
"""An outside agent's calls that arrive within this time count as made together."""


def agent_of(benchmark: Benchmark[Any], model: ModelSpec) -> AgentSettings:
    """The agent that plays for this model."""
    return as_agent(model.agent or benchmark.agent) if model.is_live else usual_agent(UsualWay, scripted=True)


def spare_turns(benchmark: Benchmark[Any]) -> int:
    """How many extra turns one episode may get, to make up for calls that a perturbation made fail."""
    return MAX_OUTAGES if benchmark.perturbation == "flaky" else 0


def has_text_protocol(benchmark: Benchmark[Any]) -> bool:
    return type(benchmark).text_protocol is not Benchmark.text_protocol


def substitution(benchmark: Benchmark[Any], agent: AgentSettings) -> str | None:
    """What plays in place of this agent where the benchmark has prompts of its own, if anything does."""
    if not isinstance(agent, Prompted):
        return None
    return agent.substitution(has_protocol=has_text_protocol(benchmark), turn_limit=benchmark.turn_limit())


def skip_reason(benchmark: Benchmark[Any], model: ModelSpec) -> str | None:
    """Why this model's agent cannot play this benchmark, if it cannot."""
    agent = agent_of(benchmark, model)
    if model.is_live and (model.agent or benchmark.agent) == TEXT and not has_text_protocol(benchmark):
        return (
            f"{model.abbr} has agent='text', but this benchmark has no text protocol: "
            "use agent='react' or agent='functions'"
        )
    if agent.brings_tools and not benchmark.takes_claimed_calls:
        return (
            f"{model.abbr} has an agent with tools of its own, but this benchmark grades only its own tools"
        )
    return (reason := agent.skip_reason(benchmark.stepwise)) and f"{model.abbr} {reason}"


@contextlib.asynccontextmanager
async def open_session(
    benchmark: Benchmark[Any], tasks: Sequence[Task], models: Sequence[ModelSpec], context: RunContext
) -> AsyncIterator[Session]:
    agents = [agent_of(benchmark, model) for model in models]
    async with benchmark.session(tasks, agents, context) as session:
        if any(not isinstance(agent, Prompted | UsualWay) for agent in agents):  # ours have their own
            session = replace(session, opening=await context.stored_opening(benchmark.abbr, OPENING))
        yield session


async def play_episode(
    benchmark: Benchmark[Any], session: Session, task: Task, model: RecordedModel
) -> Transcript:
    with Reaching(f"an episode of {benchmark.abbr}"):
        return await _play(benchmark, session, task, model)


async def _play(benchmark: Benchmark[Any], session: Session, task: Task, model: RecordedModel) -> Transcript:
    rules = benchmark.perturbation_rules(task)
    withheld = benchmark.perturbation == "missing" and rules.can_withhold()
    own = await session.environment(rules.without_evidence() if withheld else task, model)
    problem = None
    if isinstance(own, ToolEnvironment):
        own.template = session.opening or own.template
        if benchmark.perturbation:
            has_evidence = bool(own.problem.tools.keys() - own.writes or own.images)
            rules = replace(rules, writes=own.writes, has_evidence=has_evidence)
        if own.instructions is None:
            problem = replace(own.problem, images=None) if withheld else own.problem
    elif benchmark.perturbation and type(rules) is PerturbationRules:
        rules = replace(rules, has_evidence=bool(own.tools or own.services or own.opening[-1].images))

    def text_protocol() -> Dialect | None:
        if (protocol := benchmark.text_protocol(task, own, model)) and isinstance(model.agent, OwnAgent):
            model.label("agent", "the benchmark's own text protocol in place of ReAct")
        return protocol

    terms = Terms(
        problem,
        text_protocol,
        lambda: benchmark.native_calls(task, own, model),
        benchmark.turn_limit(),
        spare_turns(benchmark),
    )
    if (problem is None or has_text_protocol(benchmark)) and (change := substitution(benchmark, model.agent)):
        model.label("agent", change)
    if benchmark.stepwise:
        transcript = await _each_step(own, terms, model)
    else:
        environment, wrappers = own, []
        for wrapping in benchmark.wrappers:
            wrappers.append(environment := wrapping.wrap(environment, task))
        if kind := WRAPPERS.get(benchmark.perturbation or ""):
            pause = _PARALLEL_SECONDS if model.agent.is_outside else 0
            environment = kind(environment, rules, pause)
        await _run(model, recorder := Recorder(environment, terms))
        notes = {name: note for wrapper in wrappers for name, note in wrapper.notes.items()}
        if isinstance(environment, Perturbation):
            notes[_LOG] = environment.log.model_dump(exclude_defaults=True)
        notes = notes and to_jsonable_python(notes)
        transcript = Transcript(steps=recorder.steps, ending=recorder.ending, wrapped=notes)
    if transcript.ending and transcript.ending.failure:
        model.label("agent failed on some tasks", "in mid-task")
    state = await session.final_state(own, transcript)
    return transcript if state is None else transcript.model_copy(update={"state": to_jsonable_python(state)})


def perturbed_scores(benchmark: Benchmark[Any], task: Task, transcript: Transcript) -> dict[str, Score]:
    """On a perturbed twin, the perturbation's own metric, if the episode met the perturbation."""
    if not benchmark.perturbation or not (log := PerturbationLog(**transcript.wrapped.get(_LOG, {}))).exposed:
        return {}
    kind = WRAPPERS[benchmark.perturbation]
    return {kind.metric.name: kind.score(benchmark.perturbation_rules(task), log)}


async def _run(model: RecordedModel, recorder: Recorder) -> None:
    answer = await model.agent.run(recorder, model) if model.fixed_answer is None else model.fixed_answer
    if answer is not None and not recorder.is_over:
        await recorder.say(answer, parting=True)


class _WithHistory(Wrapper):
    """In step mode, the opening goes on with the reference's steps so far."""

    def __init__(self, inner: Environment, terms: Terms) -> None:
        super().__init__(inner)
        self._terms = terms

    @property
    def opening(self) -> Sequence[Message]:
        messages, history = [*self.inner.opening], self._terms.history or ()
        for number, step in enumerate(history):
            messages += as_native_calls(step, number)
        return with_closing(messages, CLOSING) if self._terms.must_answer and history else messages


async def _each_step(environment: Environment, terms: Terms, model: RecordedModel) -> Transcript:
    """A step for each of the reference's: what the agent does first, given the steps before that one."""
    reference = terms.problem.reference if terms.problem else ()
    recorders = []
    for index, step in enumerate(reference):
        so_far = replace(terms, history=reference[:index], must_answer=not any(a.call for a in step.actions))
        recorders.append(Recorder(_WithHistory(environment, so_far), so_far))
    await together(_run(model, recorder) for recorder in recorders)
    steps = (next((s for s in recorder.steps if s.dialect or s.actions), Step()) for recorder in recorders)
    failed = (recorder.ending for recorder in recorders if recorder.ending and recorder.ending.failure)
    return Transcript(steps=tuple(steps), ending=next(failed, None))
