"""The embedded server's resources in memory, and searches of them as they are or as they stood earlier.

At an earlier instant, an index only narrows a search. The resource as it is shown decides a match, an order
or an include, so a search can learn nothing that a read would not show.
"""

import functools
import itertools
import operator
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from datetime import datetime
from typing import NamedTuple

from medcta.benchmarks.medagentbench.as_of import DATED, UNDATED, as_of, existed
from medcta.benchmarks.medagentbench.parameters import Parameter, parameter_table, parameters_of, span
from medcta.benchmarks.medagentbench.records import ID, Resource
from medcta.benchmarks.medagentbench.searches import Query, check_parameter, is_resource_type, split_values
from medcta.benchmarks.medagentbench.tasks import NOW
from medcta.errors import InputError

MAX_LINKS = 8
"""Of a chain or a `_has`."""
_INCLUDE_ROUNDS = 4
_INDEXED_TOKENS = ("identifier", "code")
"""Resources as they stood have no value of these, or of a reference, that the stored ones lack."""
_ID = re.compile(ID)
_DIGITS = re.compile(r"\d+")


class Index:
    """Resources by type and id. The index of a search parameter is made when it is first needed."""

    def __init__(self, records: Iterable[Resource]) -> None:
        self.resources: dict[str, dict[str, Resource]] = {}
        self._ordered: dict[str, list[str]] = {}
        self._indexes: dict[tuple[str, Parameter], dict[str, set[str]]] = {}
        self._building = threading.Lock()
        for resource in records:
            kind, name = resource["resourceType"], resource["id"]
            if kind not in self.resources and not is_resource_type(kind):
                raise InputError(f"{kind}/{name}: {kind} is not a FHIR R4 resource type")
            if not _ID.fullmatch(name):
                fault = "an id has up to 64 letters, digits, hyphens and full stops"
                raise InputError(f"{kind}/{name}: is not valid FHIR: {fault}")
            if not isinstance(resource.get("meta") or {}, dict):
                raise InputError(f"{kind}/{name}: is not valid FHIR: meta should be an object")
            self.resources.setdefault(kind, {})[name] = resource

    def get(self, reference: str) -> Resource | None:
        kind, _, name = reference.partition("/")
        return self.resources.get(kind, {}).get(name)

    def ordered(self, kind: str, ids: Set[str] | None = None) -> list[str]:
        """These ids, or else all of the type's, with 9 before 10."""
        if ids is not None:
            return sorted(ids, key=_id_order)
        if kind not in self._ordered:
            self._ordered[kind] = sorted(self.resources.get(kind, ()), key=_id_order)
        return self._ordered[kind]

    def having(self, kind: str, parameter: Parameter, keys: Iterable[str]) -> Set[str]:
        """The ids of the resources that have one of these codes, or refer to one of these ids."""
        with self._building:
            if (index := self._indexes.get((kind, parameter))) is None:
                index = defaultdict(set)
                for name, resource in self.resources.get(kind, {}).items():
                    for key in parameter.keys(resource):
                        index[key].add(name)
                self._indexes[kind, parameter] = index
        found = [index[key] for key in keys if key in index]
        return found[0] if len(found) == 1 else set[str]().union(*found)


class _Condition(NamedTuple):
    test: Callable[[Resource], bool] | None
    """None if `among` decides alone."""
    among: Set[str] | None = None
    """The ids outside which nothing passes, if an index gives them."""


class View:
    """An index as one request sees it: whole, or as it stood at `now`. A bad query raises `ValueError`."""

    def __init__(self, index: Index, now: datetime | None) -> None:
        self._index, self.now = index, now
        self.time = (now or NOW).isoformat()
        """The server's clock, which stands still so that a model is shown the same bytes on every start."""
        self._conditions: dict[tuple[str, str, str], _Condition | None] = {}

    def read(self, reference: str) -> Resource | None:
        """The resource `TYPE/ID` as it is shown."""
        shown = self._index.get(reference)
        if shown and self.now:
            shown = as_of(shown, self.now, self._exists) if self._exists(reference) else None
        if not shown:
            return None
        meta = {**(shown.get("meta") or {}), "versionId": "1"}
        if not ((updated := span(str(meta.get("lastUpdated")))) and updated.day):
            meta["lastUpdated"] = self.time
        return shown | {"meta": meta}

    def read_all(self, references: Iterable[str]) -> Iterator[Resource]:
        return filter(None, map(self.read, references))

    def search(self, kind: str, query: Query, sort: Sequence[str] = ()) -> list[str]:
        """The `TYPE/ID` of each match. Where `sort` does not decide, they are in the order of their ids."""
        conditions = []
        for key, value in query:
            if key.count(".") + key.count("_has:") > MAX_LINKS:
                raise ValueError(f"a chain may have up to {MAX_LINKS} links")
            if not (condition := self._condition(kind, key, value)):
                raise ValueError(f"{kind} has no search parameter {key}")
            conditions.append(condition)
        if unknown := [name for name in sort if name.removeprefix("-") not in parameters_of(kind)]:
            raise ValueError(f"{kind} cannot be sorted by {unknown[0]}")
        if not sort and not any(condition.test for condition in conditions):
            return list(filter(self._exists, self._candidates(kind, conditions)))
        found = list(self._select(kind, conditions))
        for name in reversed(sort):
            found = _sorted(found, parameters_of(kind)[name.removeprefix("-")], name.startswith("-"))
        return list(map(name_of, found))

    def included(self, page: Sequence[Resource], includes: Query) -> list[Resource]:
        """What `_include` and `_revinclude` add to a page."""
        seen, added = set(map(name_of, page)), list[Resource]()
        for _ in range(_INCLUDE_ROUNDS):
            names = (name for key, value in includes for r in page for name in self._follow(r, key, value))
            page = list(self.read_all(name for name in dict.fromkeys(names) if name not in seen))
            seen.update(map(name_of, page))
            added += page
            includes = [(key, value) for key, value in includes if key.endswith(":iterate")]
        return added

    def everything(self, patient: Resource) -> list[Resource]:
        """The patient, what refers to the patient, and what those refer to."""
        chart = [patient, *self._referrers(name_of(patient), sorted(self._index.resources))]
        chart = list({name_of(resource): resource for resource in chart}.values())
        return chart + self.included(chart, [("_include", "*")])

    def _exists(self, reference: str) -> bool:
        if not (stored := self._index.get(reference)) or not self.now:
            return bool(stored)
        if stored["resourceType"] in UNDATED:  # a list of all drugs would name those that were ordered later
            return any(self._referrers(reference, ("Patient", *DATED)))
        return existed(stored, self.now)

    def _referrers(self, reference: str, kinds: Iterable[str], by: str = "*") -> Iterator[Resource]:
        for kind in kinds:
            for parameter in _references(kind, by):
                ids = self._index.having(kind, parameter, [reference.partition("/")[2]])
                shown = self.read_all(f"{kind}/{name}" for name in self._index.ordered(kind, ids))
                yield from (resource for resource in shown if reference in parameter.values(resource))

    def _follow(self, resource: Resource, key: str, include: str) -> list[str]:
        source, by, target = [*include.split(":"), "", ""][:3]
        if key.startswith("_revinclude"):
            return list(map(name_of, self._referrers(name_of(resource), [source], by)))
        kind = resource["resourceType"]
        parameters = _references(kind, by or "*") if source in (kind, "*") else []
        return [name for p in parameters for name in p.values(resource) if target in ("", name.split("/")[0])]

    def _candidates(self, kind: str, conditions: Sequence[_Condition]) -> list[str]:
        narrowed = [condition.among for condition in conditions if condition.among is not None]
        ids = functools.reduce(operator.and_, narrowed) if narrowed else None
        return [f"{kind}/{name}" for name in self._index.ordered(kind, ids)]

    def _select(self, kind: str, conditions: Sequence[_Condition]) -> Iterator[Resource]:
        tests = [condition.test for condition in conditions if condition.test]
        return (
            r for r in self.read_all(self._candidates(kind, conditions)) if all(test(r) for test in tests)
        )

    def _condition(self, kind: str, key: str, value: str) -> _Condition | None:
        """None if the type has no such parameter. A chain asks for the same one many times."""
        if (asked := (kind, key, value)) not in self._conditions:
            head, _, rest = key.partition(".")
            name, _, modifier = head.partition(":")
            if name == "_has":
                condition = self._has(kind, key, value)
            elif not (parameter := parameters_of(kind).get(name)):
                condition = None
            elif head != key:
                condition = self._chain(kind, parameter, modifier, rest, value)
            else:
                condition = self._comparison(kind, parameter, key, value)
            self._conditions[asked] = condition
        return self._conditions[asked]

    def _comparison(self, kind: str, parameter: Parameter, key: str, value: str) -> _Condition:
        check_parameter(key, parameter.type, value)
        name, _, modifier = key.partition(":")
        if modifier == "missing":
            return _Condition(lambda resource: bool(parameter.values(resource)) != (value == "true"))
        asked = split_values(value)
        tests = [parameter.test(modifier, item) for item in asked]

        def test(resource: Resource) -> bool:
            matches = any(test(found) for found in parameter.values(resource) for test in tests)
            return matches != (modifier == "not")

        keys = [item.rpartition("/" if parameter.type == "reference" else "|")[2] for item in asked]
        if parameter.type == "reference" or (name in _INDEXED_TOKENS and not modifier and all(keys)):
            decides = not self.now and not modifier and keys == asked  # no system or type is named
            return _Condition(None if decides else test, self._index.having(kind, parameter, keys))
        return _Condition(test, set(asked) if key == "_id" else None)

    def _chain(self, kind: str, by: Parameter, target: str, rest: str, value: str) -> _Condition | None:
        """As in `patient.birthdate=1960`."""
        targets = [target or by.only] if target or by.only else parameter_table()
        inner = {t: c for t in targets if by.type == "reference" and (c := self._condition(t, rest, value))}
        if not inner or (target and not is_resource_type(target)):
            return None
        names = set[str]()
        for name, condition in inner.items():
            among = self._index.resources.get(name, {}) if condition.among is None else condition.among
            referred = {each for each in among if self._index.having(kind, by, [each])}
            names.update(map(name_of, self._select(name, [condition._replace(among=referred)])))
        ids = self._index.having(kind, by, (name.partition("/")[2] for name in names))
        return _Condition(lambda resource: not names.isdisjoint(by.values(resource)), ids)

    def _has(self, kind: str, key: str, value: str) -> _Condition | None:
        """As in `_has:Observation:patient:code=K`."""
        _, source, by, rest = [*key.split(":", 3), "", "", ""][:4]
        parameter = parameters_of(source).get(by)
        if (
            not parameter
            or parameter.type != "reference"
            or not (inner := self._condition(source, rest, value))
        ):
            return None
        names = itertools.chain.from_iterable(map(parameter.values, self._select(source, [inner])))
        ids = {name.partition("/")[2] for name in names if name.startswith(f"{kind}/")}
        return _Condition(None, ids)


def name_of(resource: Resource) -> str:
    return f"{resource['resourceType']}/{resource['id']}"


def _references(kind: str, name: str) -> list[Parameter]:
    """The reference parameter of this name, or for `*` all of the type's."""
    return [p for key, p in parameters_of(kind).items() if p.type == "reference" and name in ("*", key)]


def _id_order(name: str) -> tuple[str, str]:
    return _DIGITS.sub(lambda number: number[0].zfill(64), name), name


def _sorted(found: list[Resource], parameter: Parameter, descending: bool) -> list[Resource]:
    """A resource with several values goes by the one that comes first, and one with none goes last."""
    keyed = [(parameter.keys(resource), resource) for resource in found]
    first = max if descending else min
    ordered = sorted((pair for pair in keyed if pair[0]), key=lambda pair: first(pair[0]), reverse=descending)
    return [resource for _, resource in ordered] + [resource for keys, resource in keyed if not keys]
