"""The example MPIJob's launcher command and config, without a cluster."""

import yaml
from harness import PROGRAM, ROOT, sample_text

SMALL = [
    "model.layers=1",
    "model.width=24",
    "model.context=8",
    "train.steps=3",
    "train.global_batch=4",
    "optimizer.warmup_steps=0",
]


def test_the_launchers_command_trains_the_examples_config(work):
    manifest = (ROOT / "configs/kubernetes/mpijob.yaml").read_text()
    config_map, job, *_ = yaml.safe_load_all(manifest)
    (launcher,) = job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]["containers"]
    mounts = {m["name"]: m["mountPath"] for m in launcher["volumeMounts"] if "subPath" not in m}
    work.write(f".{mounts['config']}/config.yaml", config_map["data"]["config.yaml"])
    work.write("etc/mpi/hostfile", "localhost slots=2\n")  # As the operator writes it.
    work.write("corpus/text.txt", sample_text(4000))
    name, *words = [word.removeprefix("/") for word in launcher["args"]]
    run = work.execute([PROGRAM.with_name(name), *words, *SMALL], folder="runs/gpt2")
    assert run.status == 0 and "starting 2 ranks" in run.stderr, run.stderr
    assert run.column("step") == [1, 2, 3]
