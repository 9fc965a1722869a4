# AgentClinic. Name the doctor's model with --model, and with --judge the one that plays the other parts.
from mmengine.config import read_base

with read_base():
    from .datasets.agentclinic import agentclinic

datasets = [agentclinic]
