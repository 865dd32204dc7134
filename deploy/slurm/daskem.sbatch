#!/usr/bin/env bash
# A scheduler, a worker for each task, and one daskem command, in one allocation:
#
#     sbatch --nodes=4 daskem.sbatch fit rows/ -k 8 --out model.npz
#     sbatch --nodes=4 daskem.sbatch predict model.npz rows/ --keys id --out scores/
#
#SBATCH --job-name=daskem
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
command=${1:?Name a daskem command, such as fit or predict, and then its arguments.}
shift

# Whoever can talk to a scheduler or a worker can run code as you, even on loopback. So each
# attempt makes a key, in a folder that all its nodes see and that no other user can read.
private=$(mktemp -d "$PWD/.daskem-$SLURM_JOB_ID.XXXXXX")
trap 'rm -rf "$private"' EXIT
openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=daskem \
    -keyout "$private/key.pem" -out "$private/cert.pem" 2>/dev/null
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$private/cert.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$private/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$private/key.pem"
done
# Dask's web pages ask for no key, and --no-dashboard leaves some of them on.
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES='[]' DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'
common=(--scheduler-file "$private/scheduler.json" --protocol tls
    --no-dashboard --dashboard-address 127.0.0.1:0)

if [[ ${DASKEM_INTERFACE:-} ]]; then
    common+=(--interface "$DASKEM_INTERFACE")
elif ((SLURM_JOB_NUM_NODES == 1)); then
    common+=(--host 127.0.0.1)
else
    echo "Name the network between the nodes, as in DASKEM_INTERFACE=ib0 sbatch ..." >&2
    exit 2
fi

dask scheduler "${common[@]}" --port 0 &
scheduler=$!
trap 'kill "$scheduler" 2>/dev/null && wait; rm -rf "$private"' EXIT

workers=${SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE))}
megabytes=$((${SLURM_MEM_PER_CPU:?Ask for memory with --mem-per-cpu.} * SLURM_CPUS_PER_TASK))
srun --ntasks="$workers" --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0 \
    dask worker "${common[@]}" --nthreads "$SLURM_CPUS_PER_TASK" --memory-limit "${megabytes}MiB" \
    --local-directory "${TMPDIR:-/tmp}" --death-timeout 120 &

# A fit decides whether to cache its input from the workers that it finds at its start.
timeout 300 python -c '
import sys, distributed
with distributed.Client(scheduler_file=sys.argv[1]) as client:
    client.wait_for_workers(int(sys.argv[2]))
' "$private/scheduler.json" "$workers"

# A requeued job keeps its number, and so finds its checkpoint. One among the arguments wins.
if [[ $command == fit || $command == select ]]; then
    set -- --checkpoint "daskem-$SLURM_JOB_ID.ckpt" "$@"
fi
daskem "$command" --scheduler "$private/scheduler.json" "$@"
