"""Lets a config go on naming `medcta.agents.lagent.Lagent`. The class is in `medcta.compat`."""

from medcta.agents.choice import agent_named

Lagent = agent_named("lagent")
