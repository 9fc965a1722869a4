"""An environment is what an agent acts in for one episode: the task, the tools, and who answers it."""

from medcta.environments.contract import Environment, Service

__all__ = ["Environment", "Service"]
