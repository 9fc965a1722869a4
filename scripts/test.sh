#!/usr/bin/env bash
# Sets up .venv with every extra, then runs the tests. Arguments go to pytest.
# The tests marked slow take long, or need model servers, agent frameworks or LaTeX: .ci/run runs them too.
set -euo pipefail
cd "$(dirname "$0")/.."
trap wait EXIT
mkdir -p .venv

# The tests talk to AgentLego itself, whose server needs an older FastAPI than our other extras.
lego=.venv/agentlego
if [ ! -x $lego/bin/agentlego-server ]; then
  "${PYTHON:-python3}" -m venv $lego
  $lego/bin/pip install --quiet --no-compile 'agentlego[server]==0.2.0' 'fastapi==0.115.*'
fi &
scripts/setup.sh tools,local,fhir,anthropic,gemini,lagent,dicom,figures,dev --no-compile  # most modules are never imported
wait $!
export MEDCTA_AGENTLEGO_PYTHON=$PWD/$lego/bin/python

unset PYTHONDONTWRITEBYTECODE  # the tests start many processes, and would compile their imports each time
# Three workers keep two cores busy, since many tests wait for a process. Torch's idle threads would spin.
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
exec .venv/bin/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m "not slow" "$@"
