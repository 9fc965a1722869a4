"""AgentClinic (Schmidgall et al., arXiv 2405.07960): diagnosis by dialogue. See docs/agentclinic.md."""

from medcta.benchmarks.agentclinic.benchmark import AgentClinic

__all__ = ["AgentClinic"]
