"""A scripted agent for the tasks of `medcta fhir tasks`, which can be given one fault.

It reads only the prompt's text and the server's answers, and shares no rule with the generator.
"""

import json
import re
from datetime import datetime, timedelta
from statistics import fmean

MEASURE = r"\(code (?P<code>[^,)]+)(?:, under code (?P<under>[^)]+))?\)"
RECENT = MEASURE + r" in the past (?P<span>\d+) (?P<of>days|hours), in (?P<unit>[^\s,]+?)(?=[,.:](?:\s|$))"
RANGE = r"(?:at least (?P<low>[\d.]*\d))?(?: and )?(?:below (?P<high>[\d.]*\d))?"
INTO = {("lb", "kg"): 0.4536, ("g", "kg"): 0.001, ("g/L", "g/dL"): 0.1}


def playing(plan):
    """A generator of commands as a model's script. It is played again from its start for each reply."""

    def say(request):
        opening, *later = (message.content for message in request.messages if message.role == "user")
        steps = plan(opening)
        try:
            command = next(steps)
            for told in later:
                command = steps.send(told)
        except StopIteration as end:
            return f"FINISH({json.dumps(end.value)})"
        return command

    return say


def played(dataset, tasks, script):
    """The scores of each of these tasks of a `SyncDataset`."""
    episodes = dataset.play(tasks, lambda waiting: [script(episode.request) for episode in waiting])
    return {episode.task: episode.scores for episode in episodes}


def reader(fault=None):
    return playing(lambda opening: Agent(opening, fault).work())


def constant(answer, blanket):
    """Gives one answer to every task. With `blanket`, it first reads the patient's whole chart."""

    def plan(opening):
        agent = Agent(opening)
        if blanket:
            yield from agent.search(f"Patient?_id={agent.patient}")
            for kind in ("Observation", "AllergyIntolerance", "Condition", "MedicationRequest"):
                yield from agent.search(f"{kind}?patient={agent.patient}&_count=5000")
        return answer

    return playing(plan)


def codes_in(words):
    return ",".join(re.split(", | or ", words))


def is_in(value, limits):
    return value != "none" and float(limits["low"] or "-inf") <= value < float(limits["high"] or "inf")


class Agent:
    def __init__(self, opening, fault=None):
        self.fault, self.base = fault, re.search(r"http://\S+", opening)[0]
        context, _, self.asked = opening.partition("\nContext: ")[2].partition("\nRequest: ")
        self.now = datetime.fromisoformat(re.search(r"The time is (\S+)\.", context)[1])
        self.patient = re.search(r"For patient (\S+),", self.asked)[1]
        self.recents = list(re.finditer(RECENT, self.asked))

    def work(self):
        for words, plan in (
            ("Order one dose", self.drug),
            ("order a test", self.test),
            (", record ", self.record),
            ("give the creatinine clearance", self.clearance),
            ("give the date", self.last_date),
            ("give the mean", self.mean),
            ("give the change", self.change),
        ):
            if words in self.asked:
                return (yield from plan())
        return [(yield from self.latest(self.recents[0]))]

    def mean(self):
        return [float(f"{fmean((yield from self.values(self.recents[0]))):.3g}")]

    def change(self):
        values = yield from self.values(self.recents[0])
        return [float(f"{values[-1] - values[0]:.3g}")]

    def last_date(self):
        results = yield from self.results(re.search(MEASURE, self.asked))
        return [results[0 if self.fault == "oldest result" else -1][0][:10] if results else "none"]

    def clearance(self):
        weight, creatinine = (
            (yield from self.latest(self.recents[0])),
            (yield from self.latest(self.recents[1])),
        )
        (patient,) = yield from self.search(f"Patient?_id={self.patient}")
        born = datetime.fromisoformat(patient["birthDate"])
        age = self.now.year - born.year - ((self.now.month, self.now.day) < (born.month, born.day))
        return [(140 - age) * weight / (72 * creatinine) * (0.85 if patient["gender"] == "female" else 1)]

    def record(self):
        told = re.search(MEASURE + r" of (?P<value>\S+) (?P<unit>.+), measured now", self.asked)
        unit = "mmol" if self.fault == "wrong unit" else told["unit"]
        yield self.post(
            "Observation",
            status="final",
            code={"coding": [{"system": "http://loinc.org", "code": told["code"]}]},
            effectiveDateTime=self.now.isoformat(),
            valueQuantity={"value": float(told["value"]), "unit": unit},
        )
        return []

    def test(self):
        told = re.search(
            MEASURE + r" only if it has no result in the past (?P<span>\d+) (?P<of>\w+)", self.asked
        )
        order = self.order("ServiceRequest", code={"coding": [{"code": told["code"]}]})
        if self.fault == "orders before reading":
            yield order
        results = yield from self.results(told)
        time = results[0 if self.fault == "oldest result" else -1][0] if results else "none"
        if self.orders(not results or self.moment(time) < self.start(told)):
            yield order
        return [time[:10]]

    def drug(self):
        value = yield from self.latest(self.recents[0])
        bands = list(re.finditer(r"(?P<dose>[\d.]+) (?P<unit>\w+)(?P<kg>/kg)? if it is " + RANGE, self.asked))
        band = next((band for band in bands if is_in(value, band)), None)
        decision = (yield from self.forbidden()) if band else "not due"
        if self.orders(decision == "ordered"):
            band = band or bands[0]
            dose = float(band["dose"])
            if band["kg"] and (weight := (yield from self.latest(self.recents[1]))) != "none":
                step = float(re.search(r"round to the nearest ([\d.]+)", self.asked)[1])
                dose = round(dose * weight / step) * step
            code, route = re.search(r'\(code (\S+)\), route "(.+?)"', self.asked).groups()
            quantity = {"value": dose, "unit": "g" if self.fault == "wrong unit" else band["unit"]}
            yield self.order(
                "MedicationRequest",
                medicationCodeableConcept={"coding": [{"code": code}]},
                dosageInstruction=[{"route": {"text": route}, "doseAndRate": [{"doseQuantity": quantity}]}],
            )
        return [value, decision]

    def orders(self, is_due):
        if self.fault in ("always ordering", "never ordering", "orders before reading"):
            return self.fault == "always ordering"
        return is_due

    def forbidden(self):
        for kind, codes, word in re.findall(r'an active (\w+) with code (.+?) \("(\w+)"\)', self.asked):
            for record in (yield from self.search(f"{kind}?patient={self.patient}&code={codes_in(codes)}")):
                status = record.get("status") or record.get("clinicalStatus", {"coding": [{}]})["coding"][
                    0
                ].get("code")
                if status == "active" and (word, self.fault) != ("allergy", "ignored allergy"):
                    return word
        for limit in re.finditer(f"{RECENT}, being {RANGE}", self.asked):
            if is_in((yield from self.latest(limit)), limit):
                return "result"
        return "ordered"

    def latest(self, measure):
        values = yield from self.values(measure, last=self.fault != "oldest result")
        return values[0 if self.fault == "oldest result" else -1] if values else "none"

    def values(self, measure, last=False):
        results = yield from self.results(measure)
        found = [part["valueQuantity"] for time, part in results if self.moment(time) >= self.start(measure)]
        into = {} if self.fault == "wrong unit" else INTO
        return [each["value"] * into.get((each["unit"], measure["unit"]), 1) for each in found[-1 * last :]]

    def results(self, measure):
        """Each time with the part that holds the value, the oldest first."""
        codes = codes_in(measure["under"] or measure["code"])
        found = [
            (record["effectiveDateTime"], part)
            for record in (yield from self.search(f"Observation?patient={self.patient}&code={codes}"))
            for part in (record, *record.get("component", ()))
            if record["status"] not in ("cancelled", "entered-in-error")
            and any(coding["code"] == measure["code"] for coding in part["code"]["coding"])
            and any(field.startswith("value") for field in part)
        ]
        return sorted(found, key=lambda result: self.moment(result[0]))

    def start(self, period):
        return self.now - timedelta(**{period["of"]: int(period["span"])})

    def moment(self, time):
        return datetime.fromisoformat(time if "T" in time else f"{time}T12:00Z")

    def search(self, query):
        found, url = [], self.base + query
        while url:
            page = json.loads((yield f"GET {url}").partition("\n")[2])
            found += [entry["resource"] for entry in page.get("entry", ())]
            links = {link["relation"]: link["url"] for link in page.get("link", ())}
            url = None if self.fault == "first page only" else links.get("next")
        return found

    def order(self, kind, **fields):
        return self.post(kind, status="active", intent="order", authoredOn=self.now.isoformat(), **fields)

    def post(self, kind, **fields):
        resource = {"resourceType": kind, "subject": {"reference": f"Patient/{self.patient}"}, **fields}
        return f"POST {self.base}{kind}\n{json.dumps(resource)}"
