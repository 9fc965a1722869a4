"""What the report shows of MedAgentBench's tasks and episodes."""

from collections.abc import Mapping

from medcta.benchmarks.medagentbench.commands import Command
from medcta.benchmarks.medagentbench.grading import Grader
from medcta.benchmarks.medagentbench.orders import Mend, show
from medcta.benchmarks.medagentbench.tasks import KINDS, EhrEpisode, EhrTask, Outcome
from medcta.types import Entry, EpisodeView, Score, TaskView

MAX_SHOWN = 2000
"""Characters of a response in the report. The predictions hold all of it."""


def view_task(task: EhrTask) -> TaskView:
    facts = {"Kind": f"{task.kind}: {KINDS[task.kind]}", "Context": task.context, "Patient": task.mrn}
    facts["Answer"] = "" if task.sol is None else show(task.sol)
    entries = (Entry(label=label, text=text.strip()) for label, text in facts.items() if text)
    return TaskView(question=task.instruction.strip(), reference=tuple(entries))


def view_episode(task: EhrTask, episode: EhrEpisode, scores: Mapping[str, Score]) -> EpisodeView:
    grader = Grader(task, episode)
    entries = [_entry(command, outcome) for command, outcome in grader.steps]
    entries += [Entry(label="Thinking", text=text) for r in episode.rounds if (text := r.reply.thinking)]
    cut = (
        " (the reply was cut at max_tokens)"
        if any(r.reply.finish == "length" for r in episode.rounds[-1:])
        else ""
    )
    entries.append(Entry(label="Status", text=f"{grader.published.status}{cut}"))
    for label, name in (("Published rules", "SuccessRate"), ("Corrected rules", "SuccessRate_corrected")):
        entries.append(Entry(label=label, text=scores[name].reason or "passed", ok=bool(scores[name].value)))
    fault = grader.fault(set(Mend))
    lesser = None if scores["SuccessRate"].value else "published rules only"
    return EpisodeView(entries=tuple(entries), failure=fault.kind if fault else lesser)


def _entry(command: Command, outcome: Outcome | None) -> Entry:
    if outcome is None:
        invalid = command.verb == "invalid"
        return Entry(label="Reply" if invalid else "FINISH", text=command.text, ok=False if invalid else None)
    note = outcome.text[:MAX_SHOWN]
    if len(outcome.text) > MAX_SHOWN:
        note += f" [and {len(outcome.text) - MAX_SHOWN} more characters]"
    if command.verb == "POST" and (outcome.ok or not outcome.text):
        note = "Recorded, not sent" if outcome.ok else "Not valid JSON, so not recorded"
    return Entry(label=command.verb, text=command.text, ok=None if outcome.ok else False, note=note)
