"""The charts as they stood at an instant: the rule, and that no request reads past it."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from medcta.benchmarks.medagentbench.as_of import as_of
from medcta.files import contents
from tests.support.fhir_queries import Queries
from tests.support.hapi_pages import over

NOW = datetime.fromisoformat("2020-03-01T09:30:00-05:00")
BEFORE, AFTER = "2019-01-01T00:00:00Z", "2021-01-01T00:00:00Z"
SECRET = "Tomorrow"
MADE_AT = {
    "Observation": "effectiveDateTime",
    "DiagnosticReport": "issued",
    "Immunization": "occurrenceDateTime",
    "Condition": "recordedDate",
    "AllergyIntolerance": "recordedDate",
    "MedicationRequest": "authoredOn",
    "ServiceRequest": "authoredOn",
    "DocumentReference": "date",
    "FamilyMemberHistory": "date",
    "Encounter": "period",
    "CarePlan": "period",
    "Procedure": "performedPeriod",
    "MedicationStatement": "effectivePeriod",
    "MedicationAdministration": "effectivePeriod",
}
STATUSES = {
    "Encounter": ("in-progress", "finished"),
    "Procedure": ("in-progress", "completed"),
    "MedicationAdministration": ("in-progress", "completed"),
    "DocumentReference": ("current", "current"),
    **dict.fromkeys(("CarePlan", "MedicationStatement", "MedicationRequest"), ("active", "completed")),
    "ServiceRequest": ("active", "active"),
}


def coded(code):
    return {"coding": [{"system": "urn:own", "code": code, "display": f"{code} in words"}]}


def to(resource):
    return {"reference": f"{resource['resourceType']}/{resource['id']}"}


class History:
    """Made-up charts, first as they are at `now` and then as they are years later. It never calls `as_of`."""

    def __init__(self, rng):
        self.rng, self.records = rng, []
        zone = timezone(timedelta(hours=rng.choice([-8, 0, 5.5, 13])))
        self.now = datetime(2020, 1, 1, tzinfo=zone) + timedelta(minutes=rng.randrange(10**6))
        for _ in range(3):
            self.add("Patient", birthDate="1950-06-01", name=[{"family": rng.choice(["Dova", "Rume"])}])
        for kind in [*MADE_AT] * 3:
            self.event(kind, self.time(-1), rng.choice("ABC"))
        self.then = json.loads(json.dumps(self.records))
        for kind in [*MADE_AT] * 2:
            self.event(kind, rng.choice([self.time(1), self.time(1), "2019-01-01T10:00:00"]), SECRET)
        self.event("Observation", self.time(-1), SECRET)["issued"] = self.time(1)
        self.event("Observation", self.time(-1), SECRET)["status"] = "corrected"
        self.add("Patient", birthDate=f"{self.now + timedelta(days=1):%Y-%m-%d}", name=[{"family": SECRET}])
        self.add("Claim", patient=to(self.records[0]), created=self.time(-1), priority=coded(SECRET))
        for resource in self.records[: len(self.then)]:
            self.change(resource)

    def time(self, side):
        """A time before or after `now`, from a second away to years, in any zone or with no clock."""
        moment = self.now + side * timedelta(seconds=self.rng.choice([1, 3600, 10**5, 10**7, 10**8]))
        if self.rng.random() < 0.3:
            text = moment.isoformat()[: self.rng.choice([4, 7, 10])]
            if side > 0 or not self.now.isoformat().startswith(text):
                return text
        return moment.astimezone(timezone(timedelta(hours=self.rng.randrange(-11, 13)))).isoformat()

    def add(self, kind, **fields):
        name = str(self.rng.randrange(10**9))
        self.records.append({"resourceType": kind, "id": name, **fields})
        return self.records[-1]

    def event(self, kind, time, code):
        field, patient = MADE_AT[kind], to(self.rng.choice(self.records[:3]))
        fields = {field: {"start": time} if "eriod" in field else time, "code": coded(code)}
        fields["patient" if kind[:3] in ("All", "Imm", "Fam") else "subject"] = patient
        if kind in ("Condition", "AllergyIntolerance"):
            system = f"http://terminology.hl7.org/CodeSystem/{kind.lower()}-clinical"
            fields["clinicalStatus"] = {"coding": [{"system": system, "code": "active"}]}
        else:
            fields["status"] = STATUSES.get(kind, ["final"])[0]
        if stays := [r for r in self.records if r["resourceType"] == "Encounter"]:
            fields["encounter"] = to(self.rng.choice(stays))
        if kind == "Observation":
            fields["valueQuantity"] = {"value": self.rng.randrange(9)}
        if kind == "MedicationRequest":
            fields["medicationReference"] = to(self.add("Medication", code=coded(code)))
            fields["requester"] = to(self.add("Practitioner", name=[{"family": code}]))
            fields["dosageInstruction"] = [{"timing": {"repeat": {"frequency": 1}}}]
        return self.add(kind, **fields)

    def change(self, resource):
        """Does to a resource some of what can happen to it after `now`."""
        kind, time = resource["resourceType"], self.time(1)
        later = [r for r in self.records[len(self.then) :] if r["resourceType"] in MADE_AT]
        changes = {
            "meta": {"lastUpdated": f"{self.now.year + 1}-06-01T00:00:00Z", "tag": [{"code": SECRET}]},
            "text": {"div": SECRET},
            "extension": [{"valueString": SECRET}],
            "note": [{"text": SECRET, "time": time}, {"text": SECRET}],
            "contained": [{"resourceType": "Condition", "code": coded(SECRET)}],
            "aFieldOfSomeVendor": SECRET,
            "identifier": [{"value": SECRET, "period": {"start": time}}],
            "description": f"{SECRET}, on {self.now + timedelta(days=1):%Y-%m-%d}",
            **{name: [to(self.rng.choice(later)) | {"display": SECRET}] for name in ("basedOn", "result")},
        }
        if kind == "Patient":
            changes |= {"deceasedDateTime": time, "deceasedBoolean": True, "active": False}
        if kind == "Encounter":  # it comes to refer to what was there already
            old = {r["resourceType"]: to(r) for r in self.then}
            resource["participant"] = [{"individual": old["Practitioner"], "period": {"start": time}}]
            resource["diagnosis"] = [{"condition": old["Condition"]}]
        if kind == "AllergyIntolerance":
            changes |= {"lastOccurrence": time, "reaction": [{"onset": time, "substance": coded(SECRET)}]}
        resource.update(self.rng.sample(list(changes.items()), len(changes) // 2))
        if kind == "Condition":
            resource.update(abatementDateTime=time, clinicalStatus=coded("resolved"), stage=[coded(SECRET)])
        elif kind == "MedicationRequest":
            resource["dosageInstruction"][0]["timing"]["repeat"]["boundsPeriod"] = {"end": time}
            resource.update(status="completed", statusReason=coded(SECRET))
        elif "eriod" in MADE_AT.get(kind, ""):
            resource[MADE_AT[kind]]["end"] = time
            resource.update(status=STATUSES[kind][1], outcome=coded(SECRET), hospitalization=coded(SECRET))


@pytest.mark.parametrize("seed", range(4))
def test_no_request_tells_the_later_charts_from_those_of_the_time(seed):
    history = History(rng := random.Random(seed))
    later, then = over(history.records, history.now), over(history.then, history.now)
    plain, whole, queries = over(history.then), over(history.records), Queries(history.records, rng)
    told = 0
    for _ in range(300):
        path, query = queries.request()
        answer = later(path := path.split("/"), query)
        assert answer == then(path, query), (path, query)
        assert SECRET not in json.dumps(answer[1].get("entry", answer[1].get("code"))), (path, query)
        # Nothing of the past is lost either. Only the clock of a server with no instant is another.
        if path != ["metadata"] and "_lastUpdated" not in str(query):
            clockless = json.dumps(answer).replace(f'"lastUpdated": "{history.now.isoformat()}"', "")
            expected = json.dumps(plain(path, query)).replace(
                '"lastUpdated": "2023-11-13T10:15:00+00:00"', ""
            )
            assert clockless == expected, (path, query)
        told += SECRET in json.dumps(whole(path, query)[1].get("entry"))
    assert told > 100  # the same requests do find the later records on a server with no instant


@pytest.mark.parametrize(
    ("fields", "is_shown"),
    [
        ({"effectiveDateTime": "2020-03-01T14:30:00Z"}, True),
        ({"effectiveDateTime": "2020-03-01T14:30:00.001Z"}, False),
        ({"effectiveDateTime": "2020-02-29"}, True),
        ({"effectiveDateTime": "2020-03-01"}, False),
        ({"effectiveDateTime": "2020"}, False),
        ({"effectiveDateTime": "2019-02-30"}, False),
        ({"effectiveInstant": 2019}, False),
        ({"effectivePeriod": {"start": BEFORE, "end": AFTER}}, False),
        ({"effectiveDateTime": BEFORE, "status": "amended", "issued": BEFORE}, True),
        ({"meta": {"lastUpdated": BEFORE}}, False),
    ],
)
def test_a_result_is_shown_once_all_of_its_times_are_past(fields, is_shown):
    assert bool(as_of({"resourceType": "Observation", "id": "1", **fields}, NOW)) == is_shown


@pytest.mark.parametrize(
    ("status", "ends", "shown"),
    [
        ("stopped", [], "unknown"),
        ("stopped", [BEFORE], "stopped"),
        ("stopped", [AFTER], "unknown"),
        ("stopped", [BEFORE, None], "unknown"),
        ("completed", [BEFORE, AFTER], "active"),
        ("completed", ["soon"], "unknown"),
        ("on-hold", [], "unknown"),
        ("entered-in-error", [AFTER], "entered-in-error"),
    ],
)
def test_the_status_of_an_order_is_unknown_unless_the_record_dates_it(status, ends, shown):
    dosages = [{"timing": {"repeat": {"boundsPeriod": {"end": end}}}} for end in ends]
    order = {"resourceType": "MedicationRequest", "id": "1", "authoredOn": "2018", "status": status}
    assert as_of(order | {"dosageInstruction": dosages}, NOW)["status"] == shown


@pytest.mark.parametrize(
    ("status", "end", "shown"),
    [("resolved", BEFORE, coded("resolved")), ("resolved", None, None), ("relapse", BEFORE, None)],
)
def test_a_condition_has_no_status_unless_the_record_dates_it(status, end, shown):
    fields = {"onsetDateTime": "2018", "abatementDateTime": end, "clinicalStatus": coded(status)}
    assert as_of({"resourceType": "Condition", "id": "1", **fields}, NOW).get("clinicalStatus") == shown


def test_what_is_past_is_shown_and_the_stored_resource_is_unchanged():
    place = {"location": {"reference": "Location/1"}, "period": {"start": BEFORE, "end": BEFORE}}
    stay = {"resourceType": "Encounter", "id": "1", "status": "finished", "period": place["period"]}
    stay |= {"hospitalization": coded("home"), "note": [{"text": "n", "time": BEFORE}], "location": [place]}
    stored = json.dumps(given := stay | {"location": [place | {"status": "completed"}]})
    assert as_of(given, NOW) == stay and json.dumps(given) == stored
    dead = {"resourceType": "Patient", "id": "1", "birthDate": "2019-01-01", "deceasedDateTime": BEFORE}
    assert as_of(dead, datetime(2019, 1, 1, 1, tzinfo=UTC)) == dead


def test_now_and_today_in_a_query_are_the_tasks():
    result = {"resourceType": "Observation", "id": "1", "effectiveDateTime": "2020-03-01T08:00:00-05:00"}
    search = over([result], NOW)
    totals = [search(["Observation"], [("date", v)])[1]["total"] for v in ("%today", "lt%now", "gt%now")]
    assert totals == [1, 1, 0]


def test_malformed_records_and_queries_get_an_answer_or_a_refusal():
    history = History(rng := random.Random(0))
    queries = Queries(json.loads(json.dumps(history.records)), rng)
    junk = [
        None,
        5,
        True,
        "",
        "x",
        "9999-12-31",
        [],
        [[1]],
        {},
        {"coding": 1},
        {"start": {}},
        {"reference": [1]},
    ]
    for element in [item for item in contents(history.records) if isinstance(item, dict)]:
        if (name := rng.choice(list(element))) not in ("resourceType", "id", "meta") and rng.random() < 0.4:
            element[name] = rng.choice(junk)
    servers, statuses = [over(history.records), over(history.records, history.now)], set()

    def damaged(text):
        place = rng.randrange(len(text) + 1)
        return text[:place] + rng.choice(["", "", "", *".:,|\\/*-é", "_has:"]) + text[place:]

    for _ in range(1000):
        path, query = queries.request()
        statuses.add(rng.choice(servers)(damaged(path).split("/"), [(*map(damaged, p),) for p in query])[0])
    assert statuses == {200, 400, 404}
