#!/bin/bash
# Sweeps all devices of an allocation together. The arguments are those of `samebits run`:
#
#   sbatch --nodes 4 --gpus-per-node 8 deploy/slurm/sweep.sbatch quick --soak 10m
#
#SBATCH --job-name=samebits
#SBATCH --exclusive
#SBATCH --ntasks-per-node=1
set -euo pipefail
PATH=$PATH:/opt/samebits/bin
umask 077

# A Ray cluster for this job alone. Each node has its token and its files in a folder of this name.
folder=$(mktemp -d /tmp/samebits.XXXXXX)
steps=()
everywhere() { srun --overlap --gres=none "$@"; }
finish() {
    kill "${steps[@]}" 2>/dev/null || true
    wait
    everywhere rm -rf "$folder"
}
trap finish EXIT
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$folder/token RAY_TMPDIR=$folder
od -An -N32 -tx1 /dev/urandom | tr -d ' \n' |
    everywhere sh -c 'mkdir -p "$0" && test -O "$0" && cat >"$0/token"' "$folder"

start() { # COUNT SRUN_OPTION RAY_OPTION...: starts that many nodes, and waits for them
    local log=$folder/step-${#steps[@]}.log
    : >"$log"
    # Ray keeps a file in HOME, which would change the user's other clusters.
    srun --overlap --nodes="$1" --ntasks="$1" --cpu-bind=none "$2" \
        env HOME="$folder" XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}" PYTHONUNBUFFERED=1 \
        PYTHONUSERBASE="${PYTHONUSERBASE:-$HOME/.local}" \
        samebits-ray-node --num-gpus=0 "${@:3}" >>"$log" 2>&1 &
    steps+=($!)
    local deadline=$((SECONDS + 300))
    until [ "$(grep -c 'Ray runtime started' "$log")" -ge "$1" ]; do
        if ! kill -0 $! 2>/dev/null || [ $SECONDS -gt $deadline ]; then
            echo "Ray did not start on every node:" >&2
            cat "$log" >&2
            exit 3
        fi
        sleep 1
    done
}

start 1 --nodelist="$SLURMD_NODENAME" \
    --head --port=$((20000 + SLURM_JOB_ID % 10000)) --include-dashboard=false --no-monitor
head=$(cat "$folder/ray/ray_current_cluster")
if [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
    start $((SLURM_JOB_NUM_NODES - 1)) --exclude="$SLURMD_NODENAME" --address="$head"
fi
samebits run --ray "$head" "$@"
