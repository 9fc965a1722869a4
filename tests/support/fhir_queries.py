"""Random FHIR requests of every form, with values from given records so that many of them match."""

from medcta.benchmarks.medagentbench.parameters import parameters_of
from medcta.benchmarks.medagentbench.records import values_at
from medcta.files import contents


class Queries:
    def __init__(self, records, rng):
        self.rng, self.by_type = rng, {}
        for resource in records:
            self.by_type.setdefault(resource["resourceType"], []).append(resource)
        self.links = [
            (kind, name, target.partition("/")[0])
            for kind, resources in self.by_type.items()
            for name, parameter in parameters_of(kind).items()
            if parameter.type == "reference"
            for target in sorted({value.split("/")[0] for r in resources for value in parameter.values(r)})
        ]

    def request(self):
        """A path and a query."""
        choice, kind = self.rng.choice, self.rng.choice(list(self.by_type))
        name, patient = choice(self.by_type[kind])["id"], choice(self.by_type["Patient"])["id"]
        if self.rng.random() < 0.15:
            ends = (f"/{name}", f"/{name}", f"/{name}/_history", f"/{name}/_history/1", "/_history")
            others = ("metadata", f"Patient/{patient}/$everything", f"Patient/{patient}/{kind}")
            return choice([*(kind + end for end in ends), *others]), []
        parts = (self.condition, self.condition, self.control, self.include)
        return kind, [choice(parts)(kind) for _ in range(self.rng.randrange(4))]

    def condition(self, kind, depth=2):
        way = self.rng.randrange(5) if depth else 2
        links = [link for link in self.links if way < 2 and link[2 * way] == kind]
        if links:
            source, name, target = self.rng.choice(links)
            if (inner := source if way else target) in self.by_type:
                key, value = self.condition(inner, depth - 1)
                chain = self.rng.choice([f"{name}.{key}", f"{name}:{target}.{key}"])
                return f"_has:{source}:{name}:{key}" if way else chain, value
        return self.comparison(kind)

    def comparison(self, kind):
        choice = self.rng.choice
        resource, parameters = choice(self.by_type[kind]), parameters_of(kind)
        name = choice([name for name, parameter in parameters.items() if parameter.values(resource)])
        parameter = parameters[name]
        if self.rng.random() < 0.15:
            return f"{name}:missing", choice(["true", "false"])
        value, prefix = (
            choice(parameter.values(resource)),
            choice(["", "ne", "gt", "ge", "lt", "le", "sa", "eb"]),
        )
        match parameter.type:
            case "date":
                found = contents([values_at(resource, path) for path in parameter.paths])
                return name, prefix + choice([t for t in found if isinstance(t, str)])[
                    : choice([4, 7, 10, 40])
                ]
            case "number":
                return name, f"{prefix}{round(value, choice([0, 1, 5]))}"
            case "string":
                return name + choice(["", ":exact", ":contains"]), value[: choice([3, 99])]
            case "reference":
                return name, choice([value, value.partition("/")[2]])
            case "token" if value.text and (not value.code or self.rng.random() < 0.2):
                return f"{name}:text", value.text[:4]
            case "token":
                value = choice([value.code, f"{value.system or ''}|{value.code}", f"{value.code},other"])
        return name + choice(["", "", "" if parameter.type == "uri" else ":not"]), value

    def control(self, kind):
        choice = self.rng.choice
        order = choice(["", "-"]) + self.comparison(kind)[0].partition(":")[0]
        pages = ("_count", choice("0123")), ("_offset", choice("125"))
        return choice(
            [("_sort", order), ("_sort", order), *pages, ("_summary", choice(["count", "true", "text"]))]
        )

    def include(self, kind):
        keys = ("_include", "_include:iterate"), ("_revinclude", "_revinclude:iterate")
        links = [(way, link) for link in self.links for way in (0, 1) if link[2 * way] == kind]
        if not links or self.rng.random() < 0.2:
            return self.rng.choice(keys[0]), "*"
        way, (source, name, _) = self.rng.choice(links)
        return self.rng.choice(keys[way]), f"{source}:{name}"
