#!/usr/bin/env bash
# Sets up .venv with every extra, then runs the tests. Arguments go to pytest.
# The tests marked slow need model servers, agent frameworks and LaTeX: .ci/run installs those and runs them.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh tools,local,fhir,anthropic,gemini,lagent,dicom,figures,dev --no-compile  # most modules are never imported

# The tests talk to AgentLego itself, whose server needs an older FastAPI than our other extras.
lego=.venv/agentlego
if [ ! -x $lego/bin/agentlego-server ]; then
  .venv/bin/python -m venv $lego
  $lego/bin/pip install --quiet --no-compile 'agentlego[server]==0.2.0' 'fastapi==0.115.*'
fi
export MEDCTA_AGENTLEGO_PYTHON=$PWD/$lego/bin/python

unset PYTHONDONTWRITEBYTECODE  # the tests start many processes, and would compile their imports each time
exec .venv/bin/pytest --numprocesses 2 --dist loadfile -m "not slow" "$@"
