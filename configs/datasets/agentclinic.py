from medcta.benchmarks.agentclinic import AgentClinic

# With no `path`, and no --data, the 107 MedQA cases are downloaded from the authors' repository.
# The first judge plays the patient and the measurement reader, unless `patient` and `reader` name models.
agentclinic = dict(type=AgentClinic, abbr="agentclinic")
