# Two nodes of 8 GPUs under Kubeflow's MPI Operator. docs/kubernetes.md explains it.
#   kubectl apply -f mpijob.yaml && kubectl logs -f job/dptrain-launcher
# Replace the image, and the claim, which must be one that every node can write to.
apiVersion: v1
kind: ConfigMap
metadata: {name: dptrain}
data:
  config.yaml: |
    run: {dir: runs/gpt2}
    model: {family: gpt2, layers: 12, heads: 12, width: 768, context: 1024}
    data: {train: corpus/*.txt}
    train: {steps: 20000, global_batch: 512}
    optimizer: {lr: 6e-4, min_lr: 6e-5, warmup_steps: 700}
    preemption: {grace: 120s}
  # Each worker makes new host keys as it starts, so there are none to remember.
  ssh.conf: |
    Host dptrain-worker-*
      StrictHostKeyChecking no
      UserKnownHostsFile /dev/null
      LogLevel ERROR
---
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: dptrain}
spec:
  slotsPerWorker: 8
  launcherCreationPolicy: WaitForWorkersReady
  runPolicy:
    cleanPodPolicy: Running
    backoffLimit: 20 # Each preemption counts as one failure of the launcher.
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          terminationGracePeriodSeconds: 120
          containers:
            - name: launcher
              image: &image registry.example.com/dptrain:latest
              workingDir: /workspace
              # args keeps the image's entry point; command would replace it.
              args: [dptrain, launch, --hostfile, /etc/mpi/hostfile, /etc/dptrain/config.yaml]
              volumeMounts: &mounts
                - {name: workspace, mountPath: /workspace}
                - {name: shm, mountPath: /dev/shm}
                - {name: config, mountPath: /etc/dptrain}
                - {name: config, mountPath: /etc/ssh/ssh_config.d/dptrain.conf, subPath: ssh.conf}
          volumes: &volumes
            - {name: workspace, persistentVolumeClaim: {claimName: dptrain}}
            - {name: shm, emptyDir: {medium: Memory}}
            - {name: config, configMap: {name: dptrain}}
    Worker:
      replicas: 2
      template:
        spec:
          terminationGracePeriodSeconds: 120
          containers:
            - name: worker
              image: *image
              workingDir: /workspace
              args: [dptrain-worker]
              readinessProbe: {tcpSocket: {port: 22}}
              resources: {limits: {nvidia.com/gpu: 8}}
              securityContext:
                # To pin memory, to place it near each GPU, and for sshd.
                capabilities: {add: [IPC_LOCK, SYS_NICE, SYS_CHROOT, AUDIT_WRITE]}
              volumeMounts: *mounts
          volumes: *volumes
---
# The operator replaces a worker that a node's shutdown has ended only once its pod is deleted.
apiVersion: batch/v1
kind: CronJob
metadata: {name: dptrain-sweeper}
spec:
  schedule: "* * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 120
      template:
        spec:
          serviceAccountName: dptrain-sweeper
          restartPolicy: Never
          containers:
            - name: kubectl
              image: registry.k8s.io/kubectl:v1.33.0
              args:
                - delete
                - pods
                - --wait=false
                - --selector=training.kubeflow.org/job-name=dptrain,training.kubeflow.org/job-role=worker
                - --field-selector=status.phase!=Pending,status.phase!=Running
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: dptrain-sweeper}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: dptrain-sweeper}
rules: [{apiGroups: [""], resources: [pods], verbs: [list, delete]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: dptrain-sweeper}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dptrain-sweeper}
subjects: [{kind: ServiceAccount, name: dptrain-sweeper}]
