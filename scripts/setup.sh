#!/usr/bin/env bash
# Installs medcta into .venv with the given extras (default: all that a run can need). Further arguments go to pip.
# It does nothing when they are there already. PYTHON chooses the interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."
extras=${1:-tools,local,fhir}
stamp=".venv/installed-$({ echo "$extras"; cat pyproject.toml scripts/constraints.txt; } | cksum | cut -d' ' -f1)"
[ -e "$stamp" ] && exit 0
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
echo "Installing medcta[$extras] into .venv" >&2
.venv/bin/pip install --quiet --constraint scripts/constraints.txt --editable ".[$extras]" "${@:2}"
touch "$stamp"
