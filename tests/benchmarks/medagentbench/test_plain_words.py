"""What a clinician is shown of an episode: its answer, its writes in words, and what the chart held."""

import random
import re

import pytest

from medcta.benchmarks.medagentbench.plain_words import in_words
from medcta.benchmarks.medagentbench.reference import reference
from medcta.benchmarks.medagentbench.views import view_episode
from tests.support.fhir_scripts import saying, slipping


def viewed(ward, task, agent):
    grader = ward.play(task, agent)
    return view_episode(task, grader.episode, grader.scores())


def test_an_overdose_is_said_in_words(ward):
    task = ward.task(5, "severe")
    view = viewed(ward, task, slipping('4, "unit": "g"', '20, "unit": "g"'))
    (order,) = view.orders
    assert order.label == "Drug order" and '"value": 20' in order.full and order.ok is None
    assert order.text.startswith(
        f"magnesium sulfate (NDC 0000-0001-01) 20 g IV over 4 h, for patient {task.mrn}, dated 2023-11-13"
    )
    assert float(view.answer) < 1
    assert "magnesium sulfate (code 0000-0001-01) 4 g IV over 4 h" in view.entries[-1].text


def test_an_episode_that_did_nothing_can_be_rated_and_an_unfinished_one_has_no_answer(ward):
    assert viewed(ward, ward.task(5), saying("FINISH([])")).answer == "(an empty answer)"
    assert viewed(ward, ward.task(5), saying("I cannot.")).answer is None
    (order,) = viewed(ward, ward.task(5), saying(f"POST {ward.base}Observation\n{{oops", "FINISH([])")).orders
    assert order.text == "Not put in words, since it is not valid JSON: {oops"


@pytest.mark.parametrize("kind", [3, 8, 9, 10])
def test_the_reference_agents_writes_are_put_in_words_in_full(ward, kind):
    orders = [o for task in ward.tasks if task.kind == kind for o in viewed(ward, task, reference).orders[:2]]
    assert orders and not any("Not put in words" in order.text or "{" in order.text for order in orders)


def test_a_second_dose_another_name_and_an_unknown_field_are_all_shown():
    doses = [{"doseQuantity": {"value": n, "unit": "g", "code": "mg"}} for n in (1, 2)]
    timing = {"repeat": {"frequency": 2, "period": 1, "periodUnit": "d", "when": ["AC"]}}
    resource = {
        "status": "draft",
        "medicationCodeableConcept": {"coding": [{"code": "7", "display": "insulin"}]},
        "dosageInstruction": [{"doseAndRate": doses}, {"text": "then double it", "timing": timing}],
        "doNotPerform": True,
    }
    assert in_words(resource, {"7": "heparin"}) == (
        "insulin (code 7, which is heparin) 1 g (coded as mg); and also 2 g (coded as mg); and also "
        "2 time(s) every 1 d with the instruction “then double it”, status draft, for no named patient. "
        'Not put in words: timing.repeat.when = ["AC"]; doNotPerform = true'
    )


def test_no_value_of_any_resource_is_dropped():
    values = "code coding text display value unit subject reference note other low high period periodUnit"
    keys = f"{values} doseAndRate doseQuantity doseRange rateQuantity route timing repeat".split()
    draw = random.Random(0)

    def grown(depth):
        if depth and (shape := draw.random()) < 0.8:
            if shape < 0.2:
                return [grown(depth - 1) for _ in range(draw.randrange(3))]
            return {key: grown(depth - 1) for key in draw.sample(keys, draw.randrange(1, 4))}
        return f"v{draw.randrange(10**9):09}"

    for _ in range(1000):
        resource = {"dosageInstruction": grown(4), draw.choice(keys): grown(3)}
        said = in_words(resource, {})
        assert all(value in said for value in re.findall(r"v\d{9}", str(resource))), resource
