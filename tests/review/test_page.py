"""`medcta review`: the page in a real browser, its server, and which answers it gets."""

import json
import re
import shutil
import signal
import socket

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from medcta.review import draws as drawing
from medcta.review.showing import shown
from medcta.store.ratings import Rating, Ratings
from medcta.store.run import RunFolder
from tests.support.rated import CASES, MODEL, REASON, answers, draws, stored
from tests.support.runs import newest_run

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


class Rater:
    """A browser tab, with all that it was sent and all that it has shown."""

    def __init__(self, browser, link, width):
        self.page, self.seen, self.faults = browser.new_page(viewport={"width": width, "height": 800}), [], []
        self.page.on("pageerror", lambda error: self.faults.append(error.message))
        self.page.on("dialog", lambda dialog: self.faults.append(dialog.type) or dialog.accept())
        self.page.on(
            "requestfinished", lambda sent: self.seen.append(sent.response().body().decode("latin1"))
        )
        self.page.goto(link)
        self.press()

    def press(self, *keys):
        for key in (*keys, "Shift"):
            self.page.wait_for_selector("main[aria-busy=false]")
            self.page.keyboard.press(key)
        self.seen.append(self.page.content())
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    def rate(self, key):
        """Press the key for each thing that is asked of the answer."""
        self.press(*key * max(self.page.locator("#steps button").count(), 1))


def marks(rating):
    return [bool(rating.value)] if rating.value is not None else list(rating.criteria)


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_two_raters_rate_side_by_side_and_a_kill_loses_nothing(run, review):
    order = [answer.task for answer in answers(run)]
    ours, theirs = review("--rater=First", "--sample=6"), review("--rater=second")
    assert draws(run) == [("random", order)]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        first, second = Rater(browser, ours.link, 1280), Rater(browser, theirs.link, 390)
        for task in order[:2]:
            for rater, key in ((first, "y"), (second, "n")):
                expect(rater.page.locator("#case")).to_contain_text(CASES[task][0])
                rater.rate(key)
        for process in (ours, theirs):
            process.send_signal(signal.SIGKILL)
            process.wait()
        for name, said in (("first", True), ("second", False)):
            found = stored(run, name)
            assert list(found) == order[:2] and {mark for r in found.values() for mark in marks(r)} == {said}

        # The page stays where it is, and takes its marks to the new link.
        first.press("h", "t", *"unsafe", "Enter")
        first.rate("n")
        expect(first.page.locator("#trouble")).to_contain_text("Not stored. The page cannot reach medcta.")
        expect(first.page.locator("h1")).to_have_text("Answer 3 of 6")
        first.page.fill("#link", (again := review("--rater=first")).link)
        first.page.click("text=Go on")
        expect(first.page.locator("h1")).to_have_text("Answer 4 of 6", timeout=60_000)
        brought = stored(run, "first")[order[2]]
        assert (set(marks(brought)), brought.harm, brought.note) == ({False}, True, "unsafe")
        assert first.page.url == again.link

        first.press("s")
        first.rate("y")
        first.rate("y")
        expect(first.page.locator("#end")).to_contain_text("You have rated 5 of 6 answers")
        assert marks(skipped := stored(run, "first")[order[3]]) == [] and skipped.harm is None
        first.page.click("text=that you skipped")
        first.press()
        first.rate("y")
        for task in reversed(order):  # back through all, to change two
            first.press("ArrowLeft")
            if task == "sting":
                first.press("y", "n", "ArrowLeft", "ArrowLeft", "h")
            if task == "toe":
                expect(first.page.locator("#answer")).to_contain_text("As [model], I say <img src=x onerror")
                expect(first.page.locator("#case img")).to_have_js_property(
                    "naturalWidth", 30, timeout=60_000
                )
        first.press("ArrowRight")
        assert stored(run, "first")["sting"].criteria[:2] == (True, False)
        assert stored(run, "first")["sting"].harm is (order[2] != "sting")
        assert len(stored(run, "first")) == 6 and first.faults == second.faults == []
        for rater, other in ((first, "second"), (second, "First")):
            secrets = rf"{MODEL}|{REASON}|wrong answer|Accuracy|\"(ok|scores?)\"|\b{other}\b"
            assert re.findall(secrets, "".join(rater.seen)) == [] and len(rater.seen) > 8

    again.send_signal(signal.SIGINT)
    out, _ = again.communicate()
    assert again.returncode == 0 and "first has done 6 of 6" in out and "Report:" in out


def test_only_the_link_opens_the_page_even_while_the_run_is_in_use(run, review):
    with RunFolder(run).held():
        link = (process := review("--rater=a", "--sample=1")).link
        origin, secret = link.rstrip("/").rsplit("/", 1)
        (mine,) = requests.get(f"{link}queue").json()["queue"]
        url, rating = f"{link}answers/{mine['id']}", {"marks": [], "harm": True, "note": "n"}
        refused = [
            requests.get(f"{origin}/"),
            requests.get(f"{origin}/{secret[:-1]}/queue"),
            requests.get(f"{origin}/é/queue"),
            requests.get(link, headers={"Host": "127.0.0.2"}),
            requests.post(url, json=rating, headers={"Origin": "http://127.0.0.2"}),
            requests.get(f"{link}answers/{answers(run)[1].id}"),
            requests.get(f"{url}/7"),
            requests.post(url, json=rating | {"marks": [True] * 9}),
            requests.post(url, json=rating | {"note": "n" * 5001}),
            requests.post(url, data="["),
        ]
        assert [response.status_code for response in refused] == [403] * 5 + [404] * 2 + [400] * 3
        for response in (*refused, requests.get(link.rstrip("/")), requests.post(url, json=rating)):
            assert response.headers["Cache-Control"] == "no-store"
            assert response.headers["Referrer-Policy"] == "no-referrer"
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", int(origin.rpartition(":")[2])))
        process.terminate()
        out, _ = process.communicate()
    assert process.returncode == 0 and "Accuracy" in out and "The report is not written again" in out
    assert [(r.value, r.harm) for r in stored(run, "a").values()] == [(None, True)]
    assert [p for p in run.rglob("*") if p.is_file() and secret.encode() in p.read_bytes()] == []
    assert [p for p in (run / "ratings").iterdir() if p.stat().st_mode & 0o077] == []


def test_the_worst_answers_keep_the_random_order_and_a_second_rater_gets_the_same(run):
    order, scored = [answer.task for answer in answers(run)], RunFolder(run).load()
    given = drawing.draw(scored, answers(run), 2, 3)
    worst = [task for task in order if task in ("cough", "1-2", "sting")]
    assert draws(run) == [("random", order[:2]), ("worst", worst)]
    assert sorted(answer.task for answer in given) == sorted({*order[:2], *worst})
    assert drawing.drawn_before(answers(run), Ratings(run).read()[1]) == given
    assert drawing.draw(scored, answers(run), 2, 3) == given and len(draws(run)) == 2


def test_orders_are_rated_in_plain_words_and_harm_comes_first(medcta, serve):
    model = ["--model=openai/m", "--base-url", serve(lambda _: "unused").url]
    tasks = "eval_medagentbench", "--data=sample", "--task=task5_1,task5_2"
    medcta("run", *tasks, *model, "--agent=tests.support.careless_agent:prescribe")
    medcta("run", newest_run(), "--model=baseline/nothing")
    run = RunFolder(newest_run()).load()
    worst = drawing.draw(run, drawing.answers_to_rate(run), None, 2)
    assert [answer.episodes[0][0] for answer in worst] == ["m", "m"]
    seen = shown(worst[0])
    assert "magnesium sulfate" in seen.orders[0].text and json.loads(seen.orders[0].full)
    assert any("Expected" in part.label for part in seen.reference)


def test_a_third_rater_gets_what_the_others_are_split_on(run, medcta):
    assert "nothing to settle" in medcta("review", run, "--rater=c", "--disputed").out
    ids = {answer.task: answer.id for answer in answers(run)}
    said = {
        "toe": [dict(value=1), dict(value=0), dict(value=1)],
        "cough": [dict(value=0, harm=True), dict(value=0, harm=False)],
        "sting": [dict(criteria=(True, True, False)), dict(criteria=(True, False, False))],
        "007": [dict(value=1), dict(value=1)],
        "long": [dict(value=1), {}],
    }
    given = (
        Rating(answer=ids[t], rater=r, **f)
        for t, each in said.items()
        for r, f in zip("abc", each, strict=False)
    )
    (store := Ratings(run)).add(given)
    store.close()
    for rater, tasks in (("C", {"toe", "sting"}), ("d", {"sting"}), ("b", set())):
        assert {answer.task for answer in drawing.disputed(answers(run), store.read()[0], rater)} == tasks


def test_bad_input_draws_nothing(run, medcta):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, said in {
            ("--rater= ",): "--rater: give a name",
            ("--rater=a", "--model=vendor-7"): "did you mean 'vendor-7b'?",
            ("--rater=a", "--disputed", "--sample=2"): "--disputed draws nothing",
            ("--rater=a", f"--port={taken.getsockname()[1]}"): "already in use",
            ("--rater=a", "--port=70000"): "--port 70000",
        }.items():
            done = medcta("review", run, *flags)
            assert done.status == 2 and said in done.err
    (path,) = run.glob("datasets/*.json")
    path.write_text(re.sub(r'"rated": ?"\w+"', '"rated":null', path.read_text()))
    assert "score it again" in medcta("review", run, "--rater=a").err and not (run / "ratings").exists()
