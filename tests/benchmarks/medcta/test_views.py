"""What the report is told of MedCTA's episodes."""

from medcta.report.runs import open_run
from tests.support.medcta_scripts import save_tasks, small_tasks, write_config
from tests.support.reports import POOR, ROLLOUT, STEP, mixed_run
from tests.support.runs import newest_run


def episodes(model, dataset):
    scored = (folder := open_run(newest_run())).load()
    (result,) = (r for r in scored.results if (r.model, r.dataset) == (model, dataset))
    return sorted(folder.episodes(result), key=lambda episode: episode.task)


def test_classes_follow_the_rules_and_the_judge(medcta, serve):
    mixed_run(medcta, serve, top={"baselines": False})
    views = [episode.view for episode in episodes(POOR, STEP)]
    assert [view.published.failure for view in views] == [
        "formatting",
        "tool selection",
        "early stop",
        None,
        None,
    ]
    assert [view.failure for view in views] == [None, "tool selection", "early stop", None, None]
    assert (views[0].published.confusion[1], views[0].confusion[1]) == (
        ("Calculator", "InvalidAction"),
        ("Calculator",) * 2,
    )
    # Task 1 took a wrong turn, but the judges accept its answer.
    assert [e.view.failure for e in episodes(POOR, ROLLOUT)] == [None, None, "early stop", None, None]


def test_without_a_judge_a_missed_key_blames_no_step(medcta, serve):
    save_tasks(small_tasks(1))
    server = serve(lambda _: "Final Answer: twenty milligrams")
    assert medcta("run", write_config(server.url, (ROLLOUT,))).status == 0
    (episode,) = episodes("m", ROLLOUT)
    assert (episode.view.failure, episode.view.divergence) == ("key not matched", None)
    assert "does not meet the answer key" in episode.view.entries[-1].cause


def test_a_direct_agents_wrong_answers_are_failures(medcta, serve):
    model, judge = serve(lambda _: "Nothing abnormal."), serve(lambda _: '{"reason": "", "score": 0}')
    flags = ["--model=openai/m", "--base-url", model.url, "--judge=openai/j", "--judge-base-url", judge.url]
    assert (
        medcta("run", "eval_medcta_e2e", "--data=sample", "--limit=2", "--agent=direct", *flags).status == 0
    )
    assert [episode.view.failure for episode in episodes("m", "medcta_e2e")] == ["wrong answer"] * 2


def test_every_lost_step_is_marked_and_the_reference_never_diverges(medcta, reference_data):
    flags = ["--model=baseline/reference", "--tool-server=replay", "--limit=40", "--set=baselines=False"]
    assert medcta("run", "eval_medcta_bench", "--data", reference_data / "medcta_dataset", *flags).status == 0
    steps = episodes("reference", "medcta_step")
    for episode in [*steps, *episodes("reference", "medcta_e2e")]:
        assert episode.view.divergence is episode.view.published.divergence is None, episode.task
    for metric in ("InstAcc", "ArgAcc", "SummAcc"):
        lost = sum(e.scores[metric].total - e.scores[metric].value for e in steps)
        marks = [entry.published or entry for episode in steps for entry in episode.view.entries]
        assert 0 < lost == sum(metric in mark.cause and mark.ok is False for mark in marks)
