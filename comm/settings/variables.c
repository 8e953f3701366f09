#include "comm/settings/variables.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

/* What NCCL 2.19.3 and 2.30.7 read, without the prefix. */
// clang-format off
static const dp_nccl_family families[] = {
    {DP_NCCL_CHOICES, "ALGO", "Ring Tree NVLS NVLSTree CollNetDirect CollNetChain PAT"},
    {DP_NCCL_CHOICES, "PROTO", "Simple LL LL128"},
    {DP_NCCL_WORD, "DEBUG", "NONE VERSION WARN INFO ABORT TRACE"},
    {DP_NCCL_WORD, "SOCKET_FAMILY IB_ADDR_FAMILY", "AF_INET AF_INET6"},
    {DP_NCCL_LEVEL, "P2P_LEVEL NET_GDR_LEVEL", "LOC NVL NVB C2C PIX PXB P2C PXN PHB SYS"},
    {DP_NCCL_NUMBERS, "THREAD_THRESHOLDS"},
    {DP_NCCL_INTEGER,
     "ALLGATHERV_ENABLE ALLOC_P2P_NET_LL_BUFFERS CGA_CLUSTER_SIZE CHECK_POINTERS COLLNET_ENABLE "
     "COLLNET_NODE_THRESHOLD COMM_BLOCKING COMM_SHRINK_SHARE_RESOURCES "
     "COMM_SPLIT_SHARE_RESOURCES CONNECT_ROUND_MAX_PEERS CREATE_THREAD_CONTEXT CROSS_NIC "
     "CUMEM_ENABLE CUMEM_HOST_ENABLE DISABLE_MEM_MANAGER DMABUF_ENABLE ELASTIC_BUFFER_REGISTER "
     "ENABLE_VERSION_CHECK GDAKI_USE_RELIABLE_DB GDRCOPY_ENABLE GDRCOPY_FIFO_ENABLE "
     "GDRCOPY_FLUSH_ENABLE GDRCOPY_SYNC_ENABLE GDR_FLUSH_DISABLE GIN_ENABLE GIN_ERROR_QUERY_SEC "
     "GIN_GDAKI_MAX_DEST_RD_ATOMIC GIN_GDAKI_MAX_QP_RD_ATOMIC GIN_GDAKI_NIC_HANDLER "
     "GIN_GDAKI_QP_DEPTH GIN_IB_TC GIN_NCONNECTIONS GIN_PLUGIN_REF_COUNT GIN_PROXY_QUEUE_SIZE "
     "GRAPH_DUMP_FILE_RANK GRAPH_HELPER_DISABLE GRAPH_MIXING_SUPPORT GRAPH_REGISTER "
     "GRAPH_STREAM_ORDERING GROUP_CUDA_STREAM IB_ADAPTIVE_ROUTING IB_DATA_DIRECT "
     "IB_DEVICE_PCI_ORDER IB_DISABLE IB_ECE_ENABLE IB_FIFO_TC IB_GID_INDEX IB_MERGE_NICS "
     "IB_MERGE_VFS IB_MQP_RETRY_ALL IB_MQP_RETRY_CNT IB_MQP_RETRY_SLEEP_MSEC IB_OOO_RQ "
     "IB_PCI_RELAXED_ORDERING IB_PKEY IB_PREPOST_RECEIVE_WORK_REQUESTS IB_QPS_PER_CONNECTION "
     "IB_QUERY_PORT_SPEED IB_RECEIVER_SIDE_MATCHING_SCHEME IB_RESILIENCY_PORT_FAILOVER "
     "IB_RESILIENCY_PORT_FAILOVER_MAX_ATTEMPTS IB_RESILIENCY_PORT_FAILOVER_PROBE_DELAY "
     "IB_RESILIENCY_PORT_RECOVERY IB_RESILIENCY_PORT_RECOVERY_ACK_TIMEOUT "
     "IB_RESILIENCY_PORT_RECOVERY_ALIVE_MSG_BATCH_INTERVAL "
     "IB_RESILIENCY_PORT_RECOVERY_ALIVE_MSG_BATCH_SIZE "
     "IB_RESILIENCY_PORT_RECOVERY_ALIVE_MSG_SEQUENCE_SIZE "
     "IB_RESILIENCY_PORT_RECOVERY_ALIVE_MSG_TIMEOUT IB_RESILIENCY_PORT_RECOVERY_ATTEMPTS_MAX "
     "IB_RESILIENCY_PORT_RECOVERY_START_DELAY IB_RETRY_CNT IB_RETURN_ASYNC_EVENTS "
     "IB_ROCE_VERSION_NUM IB_ROUTABLE_FLID_GID_INDEX IB_SL IB_SPLIT_DATA_ON_QPS "
     "IB_SUBNET_AWARE_ROUTING IB_SUBNET_PREFIX_LEN IB_TC IB_TIMEOUT IB_USE_INLINE "
     "IB_WARN_RAIL_LOCAL IGNORE_COLLNET_MISMATCH IGNORE_CPU_AFFINITY IGNORE_DISABLED_P2P "
     "IGNORE_NET_MISMATCH IPC_USE_ABSTRACT_SOCKET L1_SHARED_MEMORY_CARVEOUT "
     "LAUNCH_ORDER_IMPLICIT LAUNCH_RACE_FATAL LEGACY_CUDA_REGISTER LL128_C2C LL128_NTHREADS "
     "LOCAL_REGISTER LSA_TEAM_SIZE"},
    {DP_NCCL_INTEGER,
     "MAX_CTAS MAX_NCHANNELS MAX_NRINGS MAX_P2P_NCHANNELS MEM_SYNC_DOMAIN MIN_CTAS MIN_NCHANNELS "
     "MIN_NRINGS MIN_P2P_NCHANNELS MLOPART_RDMA_ENABLE MNNVL_CLIQUE_ID MNNVL_CROSS_CLIQUE "
     "MNNVL_ENABLE MNNVL_RAIL_PER_HOST MNNVL_SCATTER_NETS_ENABLE MULTI_RANK_GPU_ENABLE "
     "MULTI_SEGMENT_REGISTER NCHANNELS_PER_NET_PEER NET_DISABLE_INTRA NET_FORCE_FLUSH "
     "NET_GDR_C2C NET_GDR_MLOPART NET_GDR_READ NET_OPTIONAL_RECV_COMPLETION NET_OVERHEAD "
     "NET_PLUGIN_REF_COUNT NET_SHARED_BUFFERS NET_SHARED_COMMS NSOCKS_PERTHREAD NTHREADS "
     "NUM_RMA_CTX NVB_DISABLE NVB_PRECONNECT NVLINK_UTIL_CENTRIC_SCHED_ENABLE NVLS_ENABLE "
     "NVLS_NCHANNELS NVTX_DISABLE OOB_NET_ENABLE P2P_DIRECT_DISABLE P2P_DISABLE P2P_EPOCH_ENABLE "
     "P2P_MAX_PEERS P2P_PER_CHANNEL_NET_BW P2P_PXN_LEVEL P2P_READ_ENABLE P2P_SCHEDULE_GROUP_SIZE "
     "P2P_USE_CUDA_MEMCPY PAT_ENABLE PROGRESS_APPENDOP_FREQ PROXY_APPEND_BATCH_SIZE "
     "PROXY_DUMP_SIGNAL PXN_C2C PXN_DISABLE RAS_ENABLE REPORT_CONNECT_PROGRESS RMA_DISABLE "
     "RMA_PLUGIN_REF_COUNT RMA_PROXY_DUMP_SIGNAL RMA_PROXY_QUEUE_SIZE RUNTIME_CONNECT "
     "SET_STACK_SIZE SET_THREAD_NAME SHM_DISABLE SHM_LOCALITY SHM_MEMCPY_MODE "
     "SHM_USE_CUDA_MEMCPY SINGLE_PROC_MEM_REG_ENABLE SOCKET_NTHREADS SOCKET_POLL_TIMEOUT_MSEC "
     "SOCKET_RETRY_CNT SOCKET_RETRY_SLEEP_MSEC SYM_CTAS SYM_GIN_KERNELS_ENABLE SYM_NOWIN_ENABLE "
     "SYM_REUSE_SYSMEM_HANDLES SYM_TMA_ENABLE TOPO_DUMP_FILE_RANK TOPO_SPLIT_MLOPART "
     "UID_STAGGER_RATE UID_STAGGER_THRESHOLD UNPACK_DOUBLE_NCHANNELS WARN_ENABLE_DEBUG_INFO "
     "WIN_ENABLE"},
    {DP_NCCL_BYTES,
     "AGG_CHANNEL_SIZE BUFFSIZE CHUNK_SIZE IB_AR_THRESHOLD LL128_BUFFSIZE LL_BUFFSIZE "
     "NVLSTREE_MAX_CHUNKSIZE NVLS_CHUNKSIZE P2P_LL_THRESHOLD P2P_NET_CHUNKSIZE P2P_NVL_CHUNKSIZE "
     "P2P_PCI_CHUNKSIZE SET_CPU_STACK_SIZE SHADOW_MEMPOOL_MAX_SIZE SOCKET_INLINE "
     "SOCKET_MIN_TASKSIZE SOCKET_RCVBUF SOCKET_SNDBUF SYM_CE_THRESHOLD SYM_RS_GIN_CHUNK_SIZE "
     "WIN_STRIDE WORK_ARGS_BYTES WORK_FIFO_BYTES WORK_FIFO_DEPTH"},
    {DP_NCCL_PATH,
     "CONF_FILE CUDA_PATH DEBUG_FILE GRAPH_DUMP_FILE GRAPH_FILE IBVERBS_LIB PROXY_PROFILE "
     "TOPO_DUMP_FILE TOPO_FILE"},
    {DP_NCCL_FILTER,
     "DEBUG_SUBSYS DEBUG_TIMESTAMP_LEVELS IB_HCA OOB_NET_IFNAME SOCKET_IFNAME"},
    {DP_NCCL_PLUGIN,
     "ENV_PLUGIN GIN_PLUGIN NET_PLUGIN PROFILER_PLUGIN RMA_PLUGIN TUNER_PLUGIN"},
    {DP_NCCL_TEXT,
     "COMM_ID DEBUG_TIMESTAMP_FORMAT HOSTID IB_ADDR_RANGE NET NETDEVS_POLICY NET_FORCE_MERGE "
     "NO_CACHE PROXY_CPUSET RAS_ADDR SYM_KERNEL"},
    {DP_NCCL_ANY,
     "CHECK_MODE CTA_POLICY DEV_API_JIT GIN_TYPE LAUNCH_MODE MNNVL_UUID NET_MERGE_LEVEL "
     "NET_MERGE_POLICY PARAM_DUMP_ALL RAS_TIMEOUT_FACTOR SOCKET_MAGIC"},
};

static const char dropped_since_2_19[] =
    "AGG_CHANNEL_SIZE CREATE_THREAD_CONTEXT CUDA_PATH PROXY_PROFILE SHM_MEMCPY_MODE "
    "SHM_USE_CUDA_MEMCPY WORK_FIFO_DEPTH";
// clang-format on

/* Under the prefix, but read by plugins: SHARP, UCX, AWS's and Google's networks, and tuners. */
static const char plugin_prefixes[] = "SHARP_ UCX_ PLUGIN_ OFI_ FASTRAK_ GPUDIRECTTCPX_ SHIMNET_ "
                                      "TUNER_CONFIG_ INSPECTOR_ PROFILE_";
/* Container images and build systems set these to say which NCCL is where. */
static const char labels[] = "VERSION HOME ROOT ROOT_DIR DIR PREFIX INCLUDE_DIR LIB_DIR LIBRARY";
static const char pytorch_names[] = "BLOCKING_WAIT ASYNC_ERROR_HANDLING DESYNC_DEBUG ENABLE_TIMING "
                                    "AVOID_RECORD_STREAMS USE_TENSOR_REGISTER_ALLOCATOR_HOOK";

/* Where the next word of a list starts. */
static const char *after(const char *word) {
    word += strcspn(word, " ");
    return word + strspn(word, " ");
}

static bool has_word(const char *words, const char *name) {
    for (const char *word = words; *word; word = after(word)) {
        if (strcspn(word, " ") == strlen(name) && dp_starts_with(word, name))
            return true;
    }
    return false;
}

bool dp_has_prefix_among(const char *name, const char *prefixes) {
    for (const char *word = prefixes; *word; word = after(word)) {
        if (strncmp(name, word, strcspn(word, " ")) == 0)
            return true;
    }
    return false;
}

/* Empty for a name that is not NCCL's. */
static const char *short_name(const char *name) {
    return dp_starts_with(name, DP_NCCL_PREFIX) ? name + strlen(DP_NCCL_PREFIX) : "";
}

const dp_nccl_family *dp_nccl_family_of(const char *name) {
    for (int i = 0; i < DP_COUNT(families); i++) {
        if (has_word(families[i].names, short_name(name)))
            return &families[i];
    }
    return NULL;
}

bool dp_nccl_concerns(const char *name) {
    return dp_has_prefix_among(name, DP_NCCL_PREFIX " FI_ UCX_ OFI_NCCL_ SHARP_ TORCH_NCCL_") &&
           !has_word(labels, short_name(name));
}

bool dp_nccl_is_dropped(const char *name) {
    return has_word(dropped_since_2_19, short_name(name));
}

/* The distance from `typed` to the nearest of the words if that is below `best`, and then the word
 * replaces *nearest. */
static int approach(const char *typed, const char *words, int best, char **nearest) {
    for (const char *word = words; *word; word = after(word)) {
        char *candidate = dp_copy_n(word, strcspn(word, " "));
        int distance = dp_edit_distance(typed, candidate);
        if (distance < best) {
            best = distance;
            free(*nearest);
            *nearest = dp_copy(candidate);
        }
        free(candidate);
    }
    return best;
}

char *dp_nearest_word(const char *typed, const char *words, int *distance) {
    char *nearest = NULL;
    *distance = approach(typed, words, INT_MAX, &nearest);
    return nearest;
}

/* Names from old versions and old advice, which are too far from today's to count as slips. */
static const char *successor(const char *name) {
    static const char *const renamed[][2] = {
        {"IB_GDR_LEVEL", "NET_GDR_LEVEL"}, {"IB_CUDA_SUPPORT", "NET_GDR_LEVEL"},
        {"TREE_THRESHOLD", "ALGO"},        {"ALGORITHM", "ALGO"},
        {"LL_THRESHOLD", "PROTO"},         {"PROTOCOL", "PROTO"},
        {"IFNAME", "SOCKET_IFNAME"},       {"LOG_LEVEL", "DEBUG"},
        {"DISABLE_P2P", "P2P_DISABLE"},    {"DISABLE_IB", "IB_DISABLE"},
        {"DISABLE_SHM", "SHM_DISABLE"},    {"BUFFER_SIZE", "BUFFSIZE"},
    };
    for (int i = 0; i < DP_COUNT(renamed); i++) {
        if (strcmp(renamed[i][0], name) == 0)
            return renamed[i][1];
    }
    return NULL;
}

static char *doubt_unknown(const char *name) {
    const char *typed = short_name(name);
    char *nearest = successor(typed) ? dp_copy(successor(typed)) : NULL;
    int distance = nearest ? 0 : INT_MAX;
    for (int i = 0; i < DP_COUNT(families); i++)
        distance = approach(typed, families[i].names, distance, &nearest);
    char *doubt =
        dp_format(dp_is_near(typed, distance)
                      ? "NCCL does not read %.100s; did you mean NCCL_%s?"
                      : "NCCL 2.19 to 2.30 do not read %.100s, though a plugin or a newer "
                        "version may; the nearest name is NCCL_%s",
                  name, nearest);
    free(nearest);
    return doubt;
}

char *dp_nccl_doubt_name(const char *name) {
    const char *typed = short_name(name);
    if (!typed[0] || dp_nccl_family_of(name) || dp_has_prefix_among(typed, plugin_prefixes))
        return NULL;
    if (has_word(labels, typed))
        return dp_format("%s is a label of images and builds, which NCCL does not read", name);
    if (has_word(pytorch_names, typed))
        return dp_format("NCCL does not read %s; it is PyTorch's old name for TORCH_%s", name,
                         name);
    if (has_word("TIMEOUT SOCKET_TIMEOUT", typed))
        return dp_format("NCCL does not read %s; dptrain's own limit is comm.timeout", name);
    if (dp_nccl_concerns(typed))
        return dp_format("NCCL does not read %.100s; set %.100s in the env section", name, typed);
    return doubt_unknown(name);
}
