"""NCCL between ranks that share one GPU, which NVIDIA does not support except for tests."""

# Goes between mpirun's options and the program. NCCL then takes each rank for a host of its own,
# and connects them by sockets on loopback.
AS_SEPARATE_HOSTS = (
    *("env", "NCCL_SOCKET_IFNAME=lo", "NCCL_NET=Socket", "NCCL_IB_DISABLE=1", "NCCL_NVLS_ENABLE=0"),
    *("sh", "-c", 'NCCL_HOSTID="rank-$OMPI_COMM_WORLD_RANK" exec "$@"', "-"),
)
