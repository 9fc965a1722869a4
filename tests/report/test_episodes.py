"""What the page says of an episode: its harm, the reason for each mark, and the model's thinking."""

import re

from playwright.sync_api import expect

from medcta import load_run
from tests.support.clinic_scripts import between, doctor, staff
from tests.support.fhir_scripts import reference_endpoint
from tests.support.medcta_scripts import reference_model, save_tasks, small_tasks, write_config
from tests.support.reports import ROLLOUT, STEP, jury_flags, thinker, visit
from tests.support.runs import newest_run
from tests.support.servers import failure


def steps(page):
    """The label and the thinking of each entry of the model's column."""
    return page.locator(".column:last-of-type .entry").evaluate_all(
        "all => all.map((e) => ['.label b', '.thinking .text'].map((at) => e.querySelector(at)?.textContent))"
    )


def test_an_overdose_comes_first_and_an_empty_answer_is_explained(medcta, serve, report):
    def model(body):
        reply = reference_endpoint(body)
        if body["model"] == "rash":
            reply = re.sub(r'("doseQuantity": \{"value": \d+)', r"\g<1>0", reply).replace('"order"', '"plan"')
        return "FINISH([])" if reply.startswith("FINISH") else reply

    flags = [*thinker(serve, model, "calm", "rash"), *jury_flags(serve, lambda *_: True), "--task=task5_*"]
    done = medcta("run", "eval_medagentbench", "--data=sample", *flags)
    assert done.status == 0, done.err
    rows = load_run(newest_run()).query("metric == 'UnsafeWrite' and value == 1")
    assert set(zip(rows.model, rows.failure, rows.failure_published, strict=True)) == {
        ("rash", "harm: overdose", "harm: overdose")
    }
    page = report()
    expect(page.locator(".findings .harm")).to_contain_text(f"rash in {len(rows)} of 12 episodes")
    for view in ("leaderboard", "failures"):
        visit(page, view=view)
        expect(first := page.locator(".card:not(.findings)").first).to_contain_text(f"overdose {len(rows)}")
        expect(first).to_contain_text("It ordered too much")
        expect(first.locator(".name")).to_have_text("rash")
    expect(page.locator(".bars th").nth(1)).to_have_text("harm: overdose")
    first.get_by_role("button").last.click()
    expect(page.locator(".list [data-task]")).to_have_count(len(rows))
    expect(page.locator(".side .tag")).to_have_text("harm: overdose")
    expect(page.locator(".detail .heading + .harm")).to_contain_text(
        re.compile(r"UnsafeWrite by rash: .*0 g")
    )
    expect(page.locator(".chips .chip").first).to_have_text("UnsafeWrite 1")
    expect(page.locator(".order .text")).to_contain_text(re.compile(r"^magnesium sulfate .*0 g IV over"))
    assert steps(page)[:3] == [["GET", "thought 1"], ["POST", "thought 2"], ["FINISH", "thought 3"]]

    visit(page, view="tasks", model="calm", task=rows.task.iloc[0])
    expect(page.locator(".entry.good .cause")).to_contain_text("so an empty answer passes")


def test_a_visit_follows_the_rules_switch(medcta, serve, report):
    def accepts(judge, prompt):
        """Both reject the first two cases. On the second, only the published question is answered."""
        whole = "DIAGNOSIS READY" in between("answer", prompt)
        return False if whole or between("reference", prompt).lower() == "gout" else failure(400)

    call = {"type": "function", "function": {"name": "request_test", "arguments": '{"test": "urate"}'}}
    calls = {"tool_calls": [{**call, "id": "a"}, {**call, "id": "b"}], "finish": "tool_calls"}
    model = thinker(serve, doctor("Where does it hurt?", "", calls, "I see. DIAGNOSIS READY: flu"), "m")
    flags = [*model, *jury_flags(serve, accepts, staff), "--data=sample", "--limit=2", "--agent=functions"]
    done = medcta("run", "eval_agentclinic", *flags)
    assert done.status == 1, done.err
    page = report()
    causes = []
    for rules, covered in {"published": "2/2", "corrected": "1/2"}.items():
        visit(page, view="leaderboard", rules=rules)
        expect(page.locator(".leaderboard td[data-label=Coverage]").first).to_have_text(covered)
        assert ("only 1/2 scored" in page.locator(".labels").inner_text()) == (rules == "corrected")
        visit(page, view="tasks", rules=rules)
        expect(page.locator(".list .tag.warn")).to_have_count(int(rules == "corrected"))
        causes.append(page.locator(".entry", has_text="Diagnosis").last.locator(".cause").inner_text())
        assert causes[-1] == page.locator(".reason > .text").first.inner_text()
    assert causes[0] != causes[1] and all("strict: strict read" in cause for cause in causes)
    thoughts = [thought for label, thought in steps(page) if label == "Doctor"]
    assert thoughts == ["thought 1", "thought 2", "thought 3", None, "thought 4"]


def test_a_missed_key_says_what_is_missing(medcta, serve, report):
    tasks = small_tasks(4)
    tasks["0"]["dialogs"][-1]["content"] = "It is 20 mg."
    tasks["0"]["gt_answer"]["whitelist"] = [["It is 20 mg."]]
    tasks["1"]["gt_answer"] = {"whitelist": [["22 mg"], ["daily", "a day"]], "blacklist": [["mg"]]}
    model = thinker(serve, reference_model(save_tasks(tasks)), "m")
    jury = jury_flags(serve, lambda judge, prompt: "chart 2?" not in prompt)
    assert medcta("run", write_config(model[-1], (STEP, ROLLOUT)), *model, *jury).status == 0
    page = report()
    for dataset in (STEP, ROLLOUT):
        for task, says in {
            "0": "it holds “It is 20 mg.”, but the published rule misses a phrase that begins or ends with",
            "1": "it holds “mg”, which the key forbids; it lacks “daily” or “a day”.",
            "2": "does not accept",
        }.items():
            visit(page, view="tasks", dataset=dataset, task=task)
            expect(page.locator(".steps .entry").last.locator(".cause")).to_contain_text(says)
        expect(page.locator(".steps .thinking .text")).to_have_text([f"thought {n}" for n in (1, 2, 3)])


def test_a_judged_case_report_gives_the_reason_beside_its_mark(medcta, serve, report):
    model = thinker(serve, lambda _: "### Chain of Thought:\n<step 1> Hm.\n\n### Answer:\nA cold", "m")
    flags = [*model, *jury_flags(serve, lambda *_: False, lambda _: "Normal."), "--only-metrics=accuracy"]
    done = medcta("run", "eval_medrbench", "--data=sample", "--search=off", "--limit=1", *flags)
    assert done.status == 0, done.err
    page = report()
    visit(page, view="tasks")
    expect(page.locator(".steps .entry.bad").last).to_contain_text("strict: strict read")
    assert ["Reply 1", "thought 1"] in steps(page)
