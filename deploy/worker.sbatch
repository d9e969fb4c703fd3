#!/bin/bash
# With DISTOPT_MONGO exported and distopt on PATH: sbatch deploy/worker.sbatch
#SBATCH --job-name=distopt
#SBATCH --array=1-8
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

: "${DISTOPT_MONGO:?export the address that distopt server printed}"
# A home directory is usually shared and slow; the table should be on the node.
export DISTOPT_CACHE="${TMPDIR:-/tmp}/distopt-$UID"
(umask 077 && mkdir -p "$DISTOPT_CACHE")
if [[ -L $DISTOPT_CACHE || ! -O $DISTOPT_CACHE ]]; then
  echo "$DISTOPT_CACHE is not your own directory. Set TMPDIR to one that is." >&2
  exit 1
fi
exec distopt worker --exit-when-idle --idle-time "${IDLE_TIME:-2m}"
