"""Own tasks that are made from any charts, for `medcta fhir tasks`."""
