"""Grading by rule, on replies in the forms that models write."""

import asyncio
import datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medcta.benchmarks.questions import Questions
from medcta.benchmarks.questions.data import Question
from medcta.benchmarks.questions.grading import Grader
from medcta.benchmarks.questions.keys import Spelling, read_key
from medcta.benchmarks.questions.values import options_in
from medcta.types import Score

OPTIONS = "Which drug?\nA. Flumazenil\nB. Naloxone\nC. Protamine\nD. Vitamin K"


def is_right(reference, reply, question="What?", low="", high="", order="MDY"):
    key = read_key(reference, low, high, options_in(question), Spelling(".", order))
    task = Question(id="1", question=question, answer=reference, key=key, date_order=order, root=Path())
    return bool(asyncio.run(Grader(None, {}).accuracy(task, reply, None)).value)


REPLIES = {
    "25.2": (
        [
            "25.2",
            "25.2 mL/min/1.73 m²",
            "≈ 25.24 mL/min.",
            "25,2",
            "**25.2** mL/min",
            "*25.2*",
            "Final Answer: 25.2 mL/min (using the ideal weight of 48 kg)",
            "**Final Answer:** 25.2",
            "**Final Answer**: 25.2\n\nThis is stage 4 disease, and the normal value is 90.",
            "### Final Answer\n\n25.2 mL/min",
            "### Final Answer:\nThe patient's creatinine clearance is approximately **25.2 mL/min**.",
            "Final answer: The clearance of this 87-year-old man is 25.2 mL/min, which is below 30.",
            "Final Answer: (140 - 87) x 48 / (72 x 1.4) = 25.2",
            "Final Answer: 25.2, or about 25.24",
            "Answer: 30\nWait, I used the wrong weight.\nAnswer: 25.2",
            '{"step_by_step_thinking": "53 * 48 is 2544", "answer": "25.2"}',
            '```json\n{"answer": 25.2, "age": 87}\n```',
            "<answer>25.2</answer>",
            r"\[ \text{CrCl} = \frac{(140 - 87) \times 48}{72 \times 1.4} \approx 25.2 \, \text{mL/min} \]",
            r"So $\boxed{25.2}$, with 48 kg as the weight.",
            r"The final answer is $\boxed{25.2 \text{ mL/min}}$. I hope it is correct.",
            "1. Age is 87.\n2. Weight is 48 kg.\n3. CrCl = 2544 / 100.8 = 25.2 mL/min",
            "The clearance is **25.2 mL/min**.\n\nA value of 15 to 29 is stage 4.",
            "With weight = 48 kg, the 2021 CKD-EPI result is 25.2 mL/min, indicating stage 4 disease.",
            "25.2 mL/min\n\nThe weight is 48 kg and the age is 87.",
            "It is 25.2, not 30.",
            "The clearance is about 25.2 mL/min.\n\nNote: this is an estimate, and may be 10% off.",
            "Final Answer: 4 mg of dexamethasone is equivalent to 25.2 mg of prednisone",
            "Final Answer: The clearance is 25.2 mL/min using an adjusted weight of 48 kg.",
            "The result is 25.2. This answer is based on a weight of 48 kg.",
            "Final Answer: 25.2 mL/min\n2021 equation used",
            "The clearance is 25.2 mL/min. You may want to repeat the test in 2 weeks.",
            "2.52 \u00d7 10¹",
        ],
        [
            "252",
            "-25.2",
            "125.2",
            "25.2 or 31.5",
            "31.5 or 25.2",
            "Final Answer: either **25.2** or **31.5** mL/min",
            "Final Answer: 25.2 mL/min (or 31.5 with the actual weight)",
            "Final Answer: 25.2-31.5",
            "Final Answer: between 20 and 25.2",
            "Final Answer: 25.2, 31.5, 40",
            "Final Answer: 25.2/31.5",
            "Final Answer:\n- 25.2\n- 31.5",
            "Final Answer: 25.2 if he is male, 21.4 if female",
            "Final Answer: 25.2 for a man and 21.4 for a woman",
            "Final Answer: 25.2 using the ideal weight, or 31.5 using the actual weight",
            "Final Answer: 25.2. Alternatively, it could be 31.5.",
            "It might be 31.5. It could also be 25.2.",
            "CrCl = 31.5 or CrCl = 25.2",
            r"$\boxed{31.5}$ or $\boxed{25.2}$",
            "Final Answer: 25.2 or N/A",
            "Final Answer: greater than 25.2",
            "Final Answer: <25.2",
            "The first step gives 25.2.\nFinal Answer: 21.4",
            "The first step gives 25.2.\nFinal Answer: I do not know.",
            "It is not 25.2.",
            "1 2 3 25.2",
        ],
    ),
    "3": (
        [
            "The CHA2DS2-VASc score is 3.",
            "Final Answer: CURB-65 score of 3",
            "Final Answer: 3 points (CHF = 1, age = 2)",
            "Final Answer: 3/9",
            "3 out of 5",
            "Three points.",
            "Final Answer: 3 of the 4 criteria",
            "Final Answer: 3 - moderate risk",
            "Final Answer: 3 (age ≥ 65 or urea 7)",
            "- Age: 1\n- Urea: 2\n\nTotal: 3",
            "1 + 1 + 1 = 3",
            "The score is 3, and the yearly risk is 3.2%.",
            "Final Answer: 3\n1. Age counts.\n2. So does urea.",
            "Final Answer: 3, 7.2% risk",
            "Final Answer: 3 points; 7.2% annual stroke risk",
            "Final Answer: 3\n\nNote: the urea is missing. If it is high, the score could be 4.",
        ],
        [
            "2-3",
            "3 or 4",
            "3 or more",
            "Final Answer: 3, 7%",
            "Final Answer: 3-7% risk",
            "Final Answer: 3, 4 points perhaps",
            "Final Answer: 7, 3% risk",
            "Final Answer: 3\n\nOr it could be 4, if the rash counts.",
            "3 or four",
            "3\u20144",
            "Answer: 4 or\nAnswer: 3",
            "Final Answer: 3 (4 if the rash counts)",
            "Final Answer: 3.5",
            "Final Answer: 13",
            "3 + 1 = 4",
            "FIB-3",
            "Step 3: think",
        ],
    ),
    "-2": (["-2", "\u22122 mEq/L", "Gap: 10 - 12 = -2", "$-2$", "**-2**", "minus 2"], ["2", "10-2"]),
    "0": (["0", "zero", "The score is 0.", "At age 50, the score is zero."], ["0.1", "N/A"]),
    "0.5": (["1/2", r"\frac{1}{2}", ".5", "5e-1"], ["5", "1"]),
    "12500": (
        ["12,500", "12 500", r"12{,}500", r"12\,500", "1.25 x 10^4", "12,500.0 units"],
        ["12.5", "500"],
    ),
    "500 mg": (
        [
            "500",
            "500mg",
            "0.5 g",
            "0.5 g or 500 mg",
            "500 mg/day",
            "Final Answer: 500 mg, 3 times a day",
            "Final Answer: Amoxicillin 500 mg every 8 hours for 7 days",
        ],
        [
            "500 g",
            "500 mcg",
            "500 mL",
            "500 mg/kg",
            "500 mg/m²",
            "500 mg/mL",
            "500 mg or 250",
            "500 mg twice daily, or possibly 250 mg",
            "500 mg or 10 mg/kg",
        ],
    ),
    "15 mg/kg/day": (["15", "15 mg/kg"], ["15 mg", "15 mg/day", "15 mg/kg every 8 hours"]),
    "500 mg/day": (
        ["500 mg", "500 mg daily", "500 mg every 24 hours", "500 mg qd"],
        ["500 mg three times a day", "500 mg orally twice daily", "500 mg TID", "500 mg q8h"],
    ),
    "1.3 mg/dL": (["115 µmol/L (1.3 mg/dL)", "1.3 mg/dL (115 µmol/L)"], ["115 µmol/L (1.9 mg/dL)", "1.3 mg"]),
    "1.5": (["1½ tablets", "1 ½"], ["½"]),
    "2019": (["2019", "in 2019"], ["2005", "2018"]),
    "35 weeks 3 days": (["248 days", "35.4 weeks"], ["35 weeks 5 days"]),
    "90 mL/min/1.73 m2": (["90 mL/min"], ["90 mL/h"]),
    "2400000": (["2.4 million units"], ["2.4"]),
    "12%": (["12 %", r"12\%", "12 percent", "12"], ["1.2%"]),
    "4.5": (["4.5 x 10^9/L"], ["45 x 10^9/L"]),
    "249": (
        [
            "249 days",
            "35 weeks and 4 days",
            "35w4d",
            "35+4 weeks",
            "249 days (35 weeks, 4 days)",
            "249 days, or 35.6 weeks",
        ],
        ["35 weeks", "34 weeks and 4 days"],
    ),
    "('4 weeks', '3 days')": (
        ["4 weeks, 3 days", "31 days", "(4 weeks, 3 days)", "4 3/7 weeks"],
        ["4 weeks", "3 days"],
    ),
    "2014-09-12": (
        [
            "09/12/2014",
            "9/12/14",
            "12.09.2014",
            "September 12th, 2014",
            "12 Sept 2014",
            "The period began on 12/06/2013. Adding 280 days, the due date is **09/12/2014**.",
            "12/06/2013 + 280 days = 09/12/2014",
            r"\boxed{09/12/2014}",
            "Final Answer: 09/12/2014 (from 12/06/2013)",
        ],
        ["12/09/2014", "09/12/2014 or 09/13/2014", "09/12/2014 - 09/20/2014", "2014", "02/30/2014"],
    ),
    "N/A": (
        [
            "N/A",
            "Final Answer: **n/a**",
            "Not applicable (the patient is 15)",
            "Final Answer: N/A, since 2 values are missing",
            "The score cannot be calculated, because the age is 15.",
            "Final Answer: N/A, 2 values are missing",
            "The age is 15. There is not enough information.",
        ],
        [
            "3",
            "N/A or 3",
            "Final Answer: N/A, but probably 3",
            "Troponin: N/A\nFinal Answer: 3",
            "Na is 140",
            "Hm.",
        ],
    ),
    "HER2+ cancer": (
        ["her2+ cancer.", "I think so.\n**Final Answer:** HER2+ Cancer"],
        ["HER2- cancer", "cancer"],
    ),
}
CHOICES = (
    [
        "B",
        "b",
        "(b)",
        "B.",
        "**B. Naloxone**",
        "Naloxone",
        "The correct answer is (B).",
        "Answer: B) Naloxone. A is wrong, and so is C.",
        "B. Naloxone\n\nFlumazenil is for benzodiazepines.",
        "A patient like this needs option B.",
        r"$\boxed{\text{B}}$",
        "A. Flumazenil: no.\nB. Naloxone: yes.\nC. Protamine: no.\nD. Vitamin K: no.\n\nSo B is correct.",
        "I choose B because D would not help.",
        "Final Answer: B (naloxone), not C",
    ],
    [
        "A",
        "B or C",
        "B/C",
        "Answer: B, C",
        "B and D",
        "Final Answer: A) no B) no",
        "Naloxone or protamine",
        "A B C D",
        "Hepatitis B",
    ],
)


@pytest.mark.parametrize("reference", REPLIES)
def test_replies(reference):
    right, wrong = REPLIES[reference]
    assert [reply for reply in right if not is_right(reference, reply)] == []
    assert [reply for reply in wrong if is_right(reference, reply)] == []


@pytest.mark.parametrize("reference", ["B", "(b)", "B. Naloxone", "naloxone"])
def test_letters(reference):
    assert [reply for reply in CHOICES[0] if not is_right(reference, reply, OPTIONS)] == []
    assert [reply for reply in CHOICES[1] if is_right(reference, reply, OPTIONS)] == []


def test_an_option_may_say_that_there_is_no_answer():
    question = "Which?\nA. 5\nB. 10\nC. Cannot be determined"
    assert is_right("C", "Final Answer: Cannot be determined", question)
    assert not is_right("A", "Final Answer: Cannot be determined", question)


def test_a_letter_with_no_options_goes_to_the_judge_when_the_rule_reads_none():
    class Accepting:
        async def rate(self, prompt):
            return Score(value=1, reason="the same")

    key = read_key("D", "", "", {}, Spelling(".", None))
    task = Question(id="1", question="Which vitamin?", answer="D", key=key, root=Path())
    grader = Grader(None, Questions(abbr="q").judge_prompts)
    scores = [asyncio.run(grader.accuracy(task, reply, Accepting())).value for reply in ("Vitamin D", "C")]
    assert scores == [1, 0]


def test_a_tolerance_that_is_given_holds_for_whole_numbers_too():
    assert read_key("200", "", "", {}, Spelling(".", None)).wanted(0.01) == "198 to 202"


def test_limits_are_inclusive_and_replace_the_tolerance():
    verdicts = [
        is_right("9", reply, low="8.549999999999999", high="9.45") for reply in ("8.55", "9.45", "9.46")
    ]
    assert verdicts == [True, True, False]
    assert not is_right("100", "100.5", low="100", high="100")
    assert is_right("2024-01-10", "12 January 2024", low="2024-01-08", high="2024-01-12")


def test_a_reply_is_read_in_the_tables_date_order():
    assert is_right("03/04/2024", "3 April 2024", order="DMY")
    assert is_right("2024-04-03", "03/04/2024", order="DMY")


@pytest.mark.parametrize(
    "answer", ["3 vessel disease", "5-fluorouracil", "120/80", "Na", "AB", "T2N0M0", "2 or 3", "(2.5)"]
)
def test_answers_in_words_get_no_rule(answer):
    assert read_key(answer, "", "", {}, Spelling(".", None)) is None


@settings(max_examples=60)
@given(
    st.integers(-(10**8), 10**8).filter(bool),
    st.sampled_from(["{:.2f}", "{:,.2f}"]),
    st.sampled_from(["{}", "Age 87, so it is **{}** mL.", "2 + 2 = 4\nFinal Answer: ${}$", r"\boxed{{{}}}"]),
)
def test_any_number_is_read_and_no_hedge_passes(cents, form, frame):
    right, wrong = form.format(cents / 100), form.format(cents / 50)
    assert is_right(str(cents / 100), frame.format(right))
    for given_ in (wrong, f"{right} or {wrong}", f"{wrong} or {right}"):
        assert not is_right(str(cents / 100), frame.format(given_))


@settings(max_examples=60)
@given(
    st.dates(datetime.date(1900, 1, 1), datetime.date(2100, 1, 1)),
    st.sampled_from(["%m/%d/%Y", "%d %B %Y", "%b %d, %Y"]),
)
def test_any_date_is_read(day, form):
    assert is_right(day.isoformat(), f"It is {day:{form}}.")
    assert not is_right(day.isoformat(), f"It is {day + datetime.timedelta(1):{form}}.")


@settings(max_examples=60)
@given(
    st.lists(
        st.sampled_from(
            [*"01-9.,/e (*_\n=A$", " or ", "mg", "Answer:", "x 10^", "\u0663", "\u017f", "\u0130"]
        )
    ).map("".join)
)
def test_no_text_breaks_the_rules(text):
    for reference in ("7777", "2020-01-01", "H"):
        assert not is_right(reference, text)
