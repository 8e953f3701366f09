#!/bin/bash
# Trains under Slurm, saves before the time limit or a preemption, and requeues itself until the run
# has finished. The arguments are those of dptrain launch, and sbatch's options beat those below:
#
#   sbatch --nodes=4 slurm.sbatch config.yaml
#
#SBATCH --job-name=dptrain
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# A preemption's first SIGTERM goes to the job's steps, and not to this script. So one idle step
# waits for it, beside that of Open MPI's daemons.
export SLURM_OVERLAP=1

await_preemption() {
    srun --job-name=await-preemption --nodes=1 --ntasks=1 --mpi=none sleep infinity 2>/dev/null
    (($? != 128 + 15)) || kill -USR1 $$ 2>/dev/null
}

# scancel sends SIGTERM too, and that job must stay cancelled.
should_go_on() {
    local job
    job=$(scontrol show job "$SLURM_JOB_ID")
    [[ $job =~ JobState=(RUNNING|SIGNALING)|Reason=TimeLimit|PreemptTime=[0-9] ]]
}

dptrain launch "$@" &
launch=$!
trap 'interrupted=1; kill -USR1 "$launch" 2>/dev/null' USR1 TERM
await_preemption &

interrupted=1
while ((interrupted)); do
    interrupted=0
    wait "$launch"
    status=$?
done

if ((status == 75)) && should_go_on; then
    echo "Requeueing job $SLURM_JOB_ID" >&2
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
