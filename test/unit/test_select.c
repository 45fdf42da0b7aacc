#include <stddef.h>

#include "select/select.h"
#include "util_support.h"

#define K UINT64_C(1024)
#define M (1024 * K)
#define DEVICE GPMPI_HAS_DEVICE

static const gpmpi_rule rules[] = {
    {1U << GPMPI_ALLREDUCE, 0, 64 * K, GPMPI_BACKEND_STAGED},
    {1U << GPMPI_ALLREDUCE | 1U << GPMPI_BCAST, 0, 1 * M, GPMPI_BACKEND_DIRECT},
    {UINT32_MAX, 8 * M, UINT64_MAX, GPMPI_BACKEND_NCCL},
};
static const gpmpi_policy plain = {0};
static const gpmpi_policy tuned = {.rules = rules, .rule_count = 3};
static const gpmpi_policy promised = {.nccl_nonblocking = true};
static const gpmpi_policy direct = {
    .backend = GPMPI_BACKEND_DIRECT, .rules = rules, .rule_count = 3};
static const gpmpi_policy nccl = {.backend = GPMPI_BACKEND_NCCL};
static const gpmpi_policy staged = {.backend = GPMPI_BACKEND_STAGED};
static const gpmpi_policy native = {.backend = GPMPI_BACKEND_NATIVE};

#define ON(gpu_count, size, has)                                                                   \
    .coll = GPMPI_ALLREDUCE, .gpus = (gpu_count), .bytes = (size), .traits = (has)
#define CALL(kind, gpu_count, size, has)                                                           \
    .coll = GPMPI_##kind, .gpus = (gpu_count), .bytes = (size), .traits = DEVICE | (has)
#define HOSTS(support) .many_hosts = true, .mpi = GPMPI_MPI_##support
#define SLOW(backend) .too_slow = 1U << GPMPI_BACKEND_##backend
#define REFUSED(backend, why) .refused[GPMPI_BACKEND_##backend] = GPMPI_WHY_##why

/* Four ranks, unless a row says otherwise. */
static const struct {
    const gpmpi_policy *policy;
    gpmpi_facts facts;
    const char *backend, *reason;
} rows[] = {
    {&plain, {ON(0, M, GPMPI_HAS_HOST)}, "host", "host-memory"},
    {&direct, {ON(0, M, GPMPI_HAS_HOST)}, "host", "host-memory"},

    {&plain, {ON(1, 8, DEVICE)}, "direct", "shared-gpu"},
    {&plain, {ON(1, 64 * M, DEVICE)}, "direct", "shared-gpu"},
    {&plain, {ON(1, 32 * K - 1, DEVICE | GPMPI_HAS_HOST)}, "staged", "host-peer"},
    {&plain, {ON(1, 32 * K - 1, DEVICE | GPMPI_HAS_UNMAPPABLE)}, "staged", "unmappable"},
    {&plain, {ON(1, 32 * K - 1, DEVICE | GPMPI_HAS_NEW)}, "staged", "new-buffer"},
    {&plain, {ON(1, 32 * K, DEVICE | GPMPI_HAS_UNMAPPABLE)}, "direct", "shared-gpu"},
    {&plain, {ON(1, 8, DEVICE | GPMPI_HAS_UNMAPPABLE | GPMPI_HAS_MPS)}, "direct", "shared-gpu"},
    {&plain, {ON(1, 8, DEVICE | GPMPI_HAS_NEW | GPMPI_HAS_GPU_OP)}, "direct", "shared-gpu"},
    {&plain, {ON(1, 8, DEVICE | GPMPI_HAS_NEW), .ranks = 1}, "direct", "shared-gpu"},
    {&plain, {ON(1, 8, DEVICE | GPMPI_HAS_NEW), .form = GPMPI_NONBLOCKING}, "direct", "shared-gpu"},
    {&plain, {ON(1, M, DEVICE | GPMPI_HAS_HOST_OP)}, "staged", "host-op"},
    {&plain, {ON(1, 8, DEVICE | GPMPI_HAS_HOST_OP | GPMPI_HAS_NEW)}, "staged", "host-op"},
    {&plain, {ON(1, M, DEVICE | GPMPI_HAS_IRREGULAR)}, "staged", "irregular"},
    {&plain, {ON(1, M, DEVICE), .ranks = 128}, "direct", "shared-gpu"},
    {&plain, {ON(1, M, DEVICE), .ranks = 129}, "staged", "too-many-ranks"},
    {&plain, {ON(1, M, DEVICE), REFUSED(DIRECT, MAP_FAILED)}, "staged", "map-failed"},

    /* The GPUs of one host. */
    {&plain, {ON(4, 8, DEVICE | GPMPI_HAS_NEW)}, "direct", "many-gpus"},
    {&plain, {ON(4, 8 * M - 1, DEVICE)}, "direct", "many-gpus"},
    {&plain, {ON(4, 8 * M, DEVICE)}, "nccl", "many-gpus"},
    {&plain, {CALL(BCAST, 4, 8 * M, 0)}, "nccl", "many-gpus"},
    {&plain, {CALL(ALLGATHERV, 4, 8 * M, 0)}, "nccl", "many-gpus"},
    {&plain, {CALL(REDUCE_SCATTER, 4, 8 * M, 0)}, "nccl", "many-gpus"},
    {&plain, {CALL(ALLTOALL, 4, 64 * M, 0)}, "direct", "many-gpus"},
    {&plain, {CALL(SCAN, 4, 64 * M, 0)}, "direct", "many-gpus"},
    {&plain, {CALL(BCAST, 4, 8 * M, GPMPI_HAS_GAPS)}, "direct", "many-gpus"},
    {&plain, {CALL(BCAST, 4, 8 * M, GPMPI_HAS_HOST)}, "direct", "many-gpus"},
    {&plain, {ON(4, 8 * M, DEVICE), .posed_gpus = true}, "direct", "many-gpus"},
    {&plain, {ON(4, 8 * M, DEVICE | GPMPI_HAS_NO_GPU)}, "direct", "no-gpu"},
    {&plain, {ON(4, 8 * M, DEVICE), REFUSED(NCCL, NO_NCCL)}, "direct", "no-nccl"},
    {&plain, {ON(4, 8 * M, DEVICE), .form = GPMPI_NONBLOCKING}, "direct", "many-gpus"},
    {&plain, {ON(4, 8 * M, DEVICE), .form = GPMPI_PERSISTENT}, "direct", "many-gpus"},
    {&nccl, {ON(4, M, DEVICE), .posed_gpus = true}, "direct", "one-gpu"},

    /* After a trial. Being slow does not rule out a backend that the user has asked for. */
    {&plain, {ON(4, 256 * K - 1, DEVICE), REFUSED(DIRECT, TRIAL_FAILED)}, "staged", "trial-failed"},
    {&plain, {ON(4, 256 * K, DEVICE), REFUSED(DIRECT, TRIAL_FAILED)}, "nccl", "trial-failed"},
    {&plain, {ON(4, 8, DEVICE | GPMPI_HAS_GPU_OP), SLOW(DIRECT)}, "nccl", "trial-slow"},
    {&plain, {ON(4, M, DEVICE), SLOW(DIRECT), .form = GPMPI_PERSISTENT}, "staged", "trial-slow"},
    {&plain, {ON(4, 8, DEVICE), SLOW(DIRECT), .mpi = GPMPI_MPI_REDUCES}, "native", "trial-slow"},
    {&plain, {ON(4, 8 * M, DEVICE), SLOW(NCCL)}, "direct", "trial-slow"},
    {&plain, {ON(4, 8, DEVICE), HOSTS(REDUCES), SLOW(NATIVE)}, "staged", "trial-slow"},
    {&direct, {ON(4, 8, DEVICE), SLOW(DIRECT)}, "direct", "setting"},
    {&native, {ON(4, 8, DEVICE), HOSTS(REDUCES), SLOW(NATIVE)}, "native", "setting"},
    {&native,
     {ON(4, 8, DEVICE), HOSTS(REDUCES), REFUSED(NATIVE, TRIAL_FAILED)},
     "staged",
     "trial-failed"},

    /* Several hosts. */
    {&plain, {ON(4, 256 * K - 1, DEVICE), HOSTS(HOST_ONLY)}, "staged", "small"},
    {&plain, {ON(4, 256 * K, DEVICE), HOSTS(HOST_ONLY)}, "nccl", "many-gpus"},
    {&plain, {ON(4, 8, DEVICE | GPMPI_HAS_GPU_OP), HOSTS(HOST_ONLY)}, "nccl", "many-gpus"},
    {&plain, {ON(1, 2 * M, DEVICE), HOSTS(HOST_ONLY)}, "nccl", "many-gpus"},
    {&plain, {ON(2, 2 * M, DEVICE), HOSTS(HOST_ONLY), .ranks = 10000}, "nccl", "many-gpus"},
    {&plain, {ON(4, M, DEVICE | GPMPI_HAS_NO_GPU), HOSTS(HOST_ONLY)}, "staged", "no-gpu"},
    {&plain, {ON(4, M, DEVICE | GPMPI_HAS_NCCL_BUSY), HOSTS(HOST_ONLY)}, "staged", "nccl-busy"},
    {&plain, {ON(4, M, DEVICE), HOSTS(HOST_ONLY), REFUSED(NCCL, NO_NCCL)}, "staged", "no-nccl"},
    {&plain,
     {ON(4, M, DEVICE), HOSTS(HOST_ONLY), .form = GPMPI_NONBLOCKING},
     "staged",
     "not-blocking"},
    {&plain,
     {ON(4, M, DEVICE), HOSTS(HOST_ONLY), .form = GPMPI_PERSISTENT},
     "staged",
     "not-blocking"},
    {&plain, {ON(4, M, DEVICE), HOSTS(HOST_ONLY), .nccl_over_tcp = true}, "nccl", "many-gpus"},

    /* A CUDA-aware MPI library. */
    {&plain, {ON(1, 8, DEVICE), .mpi = GPMPI_MPI_REDUCES}, "direct", "shared-gpu"},
    {&plain, {ON(4, 8, DEVICE), .mpi = GPMPI_MPI_REDUCES}, "direct", "many-gpus"},
    {&plain, {ON(4, 8, DEVICE), HOSTS(REDUCES)}, "native", "mpi-is-cuda-aware"},
    {&plain, {ON(4, 8, DEVICE), HOSTS(MOVES)}, "staged", "small"},
    {&plain, {CALL(BCAST, 4, 8, 0), HOSTS(MOVES)}, "native", "mpi-is-cuda-aware"},
    {&plain, {CALL(BCAST, 4, M, 0), HOSTS(MOVES)}, "nccl", "many-gpus"},
    {&plain, {CALL(BCAST, 4, M, 0), HOSTS(MOVES), .nccl_over_tcp = true}, "native", "nccl-tcp"},
    {&plain, {ON(4, M, DEVICE), HOSTS(MOVES), .nccl_over_tcp = true}, "staged", "nccl-tcp"},
    {&plain, {CALL(SCAN, 4, M, 0), HOSTS(REDUCES), .nccl_over_tcp = true}, "nccl", "many-gpus"},
    {&plain,
     {CALL(BCAST, 4, M, 0), HOSTS(MOVES), .form = GPMPI_NONBLOCKING},
     "native",
     "mpi-is-cuda-aware"},
    {&plain, {ON(4, 8, DEVICE), HOSTS(REDUCES), .form = GPMPI_NONBLOCKING}, "staged", "mpi-limit"},
    {&plain,
     {ON(4, 8, DEVICE), HOSTS(REDUCES), .reduces_16_bit_floats = true},
     "staged",
     "mpi-limit"},
    {&plain, {CALL(BCAST, 4, 8, GPMPI_HAS_GAPS), HOSTS(MOVES)}, "staged", "mpi-limit"},
    {&plain, {CALL(BCAST, 4, 8, GPMPI_HAS_MPI_LIMIT), HOSTS(MOVES)}, "staged", "mpi-limit"},
    {&plain, {CALL(ALLTOALL, 4, 8, GPMPI_HAS_IN_PLACE), HOSTS(MOVES)}, "staged", "mpi-limit"},
    {&plain, {CALL(BCAST, 4, 8, GPMPI_HAS_MPI_FAULT), HOSTS(MOVES)}, "staged", "trial-failed"},
    {&plain, {ON(4, 8, DEVICE | GPMPI_HAS_HOST_OP), HOSTS(REDUCES)}, "staged", "host-op"},
    {&plain, {ON(4, 8, DEVICE), HOSTS(UCC)}, "staged", "ucc"},
    {&plain, {ON(4, 8, DEVICE), HOSTS(UCC), .voted = true}, "native", "mpi-is-cuda-aware"},
    {&plain, {ON(4, 8, DEVICE | GPMPI_HAS_HOST), HOSTS(UCC), .voted = true}, "staged", "ucc"},
    {&native, {ON(1, 8, DEVICE), .mpi = GPMPI_MPI_MOVES}, "native", "setting"},
    {&native, {ON(1, 8, DEVICE)}, "direct", "mpi-not-cuda-aware"},
    {&native, {ON(4, 8, DEVICE), HOSTS(HOST_ONLY)}, "staged", "mpi-not-cuda-aware"},
    {&staged, {ON(4, 8, DEVICE), HOSTS(REDUCES)}, "staged", "setting"},

    {&promised, {ON(4, 8, DEVICE), .form = GPMPI_NONBLOCKING}, "nccl", "many-gpus"},

    {&direct, {ON(1, 8, DEVICE | GPMPI_HAS_HOST | GPMPI_HAS_NEW)}, "direct", "setting"},
    {&direct, {ON(9, M, DEVICE), .ranks = 9}, "direct", "setting"},
    {&direct, {ON(10, M, DEVICE), .ranks = 10}, "nccl", "no-peer-access"},
    {&direct, {ON(4, M, DEVICE), REFUSED(DIRECT, NO_PEER_ACCESS)}, "nccl", "no-peer-access"},
    {&direct, {ON(4, 8, DEVICE), REFUSED(DIRECT, NO_PEER_ACCESS)}, "staged", "no-peer-access"},
    {&direct, {ON(2, M, DEVICE), .many_hosts = true}, "nccl", "many-hosts"},
    {&direct, {ON(1, M, DEVICE | GPMPI_HAS_HOST_OP)}, "staged", "host-op"},
    {&nccl, {ON(4, 8, DEVICE)}, "nccl", "setting"},
    {&nccl, {ON(1, 8, DEVICE)}, "direct", "one-gpu"},
    {&staged, {ON(1, M, DEVICE)}, "staged", "setting"},

    {&tuned, {ON(4, 64 * K - 1, DEVICE)}, "staged", "rule"},
    {&tuned, {ON(4, 64 * K, DEVICE)}, "direct", "rule"},
    {&tuned, {ON(4, M, DEVICE)}, "direct", "many-gpus"},
    {&tuned, {ON(4, 8 * M, DEVICE)}, "nccl", "rule"},
    {&tuned, {ON(1, 8 * M, DEVICE)}, "direct", "one-gpu"},
    {&tuned, {.coll = GPMPI_BCAST, .gpus = 4, .bytes = 8, .traits = DEVICE}, "direct", "rule"},
    {&tuned, {.coll = GPMPI_SCAN, .gpus = 4, .bytes = 8, .traits = DEVICE}, "direct", "many-gpus"},
};

START_TEST(each_row_takes_its_route)
{
    gpmpi_facts facts = rows[_i].facts;
    facts.ranks = facts.ranks ? facts.ranks : 4;
    facts.size_is_known = true;
    facts.has_team = !facts.many_hosts;
    const gpmpi_route route = gpmpi_select(rows[_i].policy, &facts);
    ck_assert_str_eq(gpmpi_backend_name(route.backend), rows[_i].backend);
    ck_assert_str_eq(gpmpi_reason_name(route.reason), rows[_i].reason);
}
END_TEST

/* The dispatcher asks again after each refusal, so a refused backend must never come back. */
START_TEST(refusals_end_in_staging)
{
    gpmpi_facts facts = rows[_i].facts;
    facts.ranks = 4;
    facts.traits |= DEVICE;
    facts.refused[GPMPI_BACKEND_DIRECT] = facts.refused[GPMPI_BACKEND_NCCL] =
        facts.refused[GPMPI_BACKEND_NATIVE] = GPMPI_WHY_NO_RESOURCES;
    const gpmpi_route route = gpmpi_select(rows[_i].policy, &facts);
    ck_assert_int_eq(route.backend, GPMPI_BACKEND_STAGED);
    ck_assert_int_ne(route.reason, GPMPI_WHY_NONE);
}
END_TEST

static const struct {
    const gpmpi_policy *policy;
    gpmpi_reason against_direct, against_native;
    gpmpi_route route;
} messages[] = {
#define ROW(policy, direct, native, backend, reason)                                               \
    {                                                                                              \
        &(policy), GPMPI_WHY_##direct, GPMPI_WHY_##native,                                         \
        {                                                                                          \
            GPMPI_BACKEND_##backend, GPMPI_WHY_##reason                                            \
        }                                                                                          \
    }
    ROW(plain, NONE, NONE, DIRECT, NONE),
    ROW(plain, POINT_TO_POINT, NONE, NATIVE, MPI_IS_AWARE),
    ROW(plain, POINT_TO_POINT, MPI_NOT_AWARE, STAGED, POINT_TO_POINT),
    ROW(plain, POINT_TO_POINT, MPI_LIMIT, STAGED, MPI_LIMIT),
    ROW(plain, COLD, TRIAL_FAILED, STAGED, TRIAL_FAILED),
    ROW(native, NONE, NONE, NATIVE, SETTING),
    ROW(native, NONE, MPI_LIMIT, DIRECT, NONE),
    ROW(native, POINT_TO_POINT, MPI_NOT_AWARE, STAGED, MPI_NOT_AWARE),
    ROW(direct, POINT_TO_POINT, NONE, NATIVE, MPI_IS_AWARE),
    ROW(staged, NONE, NONE, STAGED, SETTING),
};

START_TEST(each_message_takes_its_route)
{
    const gpmpi_route route = gpmpi_select_message(
        messages[_i].policy, K, messages[_i].against_direct, messages[_i].against_native);
    ck_assert_int_eq(route.backend, messages[_i].route.backend);
    ck_assert_int_eq(route.reason, messages[_i].route.reason);
}
END_TEST

START_TEST(only_large_messages_are_copied_on_the_gpu)
{
    ck_assert(!gpmpi_select_gpu_copy(&plain, 64 * K - 1));
    ck_assert(gpmpi_select_gpu_copy(&plain, 64 * K));
    ck_assert(!gpmpi_select_gpu_copy(&staged, 64 * K));
}
END_TEST

START_TEST(native_needs_agreement_only_under_ucc)
{
    gpmpi_facts facts = {CALL(BCAST, 4, 8, 0), HOSTS(REDUCES), .size_is_known = true};
    ck_assert(!gpmpi_select_must_agree(&native, &facts));
    facts.mpi = GPMPI_MPI_UCC;
    ck_assert(gpmpi_select_must_agree(&native, &facts));
    ck_assert(!gpmpi_select_must_agree(&plain, &facts));
}
END_TEST

/* A class must always stand for one trial, whose blocks divide evenly among the ranks. */
START_TEST(each_class_has_one_trial)
{
    gpmpi_trial_call of_class[GPMPI_TRIAL_CLASSES] = {0}, trial;
    for (gpmpi_kind kind = GPMPI_BCAST; kind < GPMPI_REDUCE_LOCAL; kind++) {
        for (uint64_t bytes = 256 * K - 1; bytes <= 256 * K; bytes++) {
            const gpmpi_facts facts = {.coll = kind, .ranks = 7, .bytes = bytes};
            const uint32_t class = gpmpi_select_trial(&facts, &trial);
            ck_assert_uint_lt(class, GPMPI_TRIAL_CLASSES);
            ck_assert_uint_eq(trial.bytes % (7 * sizeof(int64_t)), 0);
            ck_assert((trial.bytes >= 256 * K) == (bytes >= 256 * K));
            ck_assert((trial.kind == GPMPI_ALLREDUCE) ==
                      gpmpi_coll_reduces(&gpmpi_collectives[kind]));
            ck_assert(of_class[class].bytes == 0 ||
                      (of_class[class].bytes == trial.bytes && of_class[class].kind == trial.kind));
            of_class[class] = trial;
        }
    }
    for (int class = 0; class < GPMPI_TRIAL_CLASSES; class ++)
        ck_assert_uint_gt(of_class[class].bytes, 0);
}
END_TEST

/* No rank of an Ialltoallv knows the size that rules match, only that it is at least its own. */
START_TEST(a_rule_needs_every_possible_size)
{
    const gpmpi_rule ranges[] = {{UINT32_MAX, 0, K, GPMPI_BACKEND_STAGED},
                                 {UINT32_MAX, 0, UINT64_MAX, GPMPI_BACKEND_DIRECT}};
    const gpmpi_policy policy = {.rules = ranges, .rule_count = 2};
    gpmpi_facts facts = {.coll = GPMPI_ALLTOALLV, .bytes = K - 1};
    ck_assert_int_eq(gpmpi_select_requested(&policy, &facts).backend, GPMPI_BACKEND_HOST);
    facts.bytes = K;
    ck_assert_int_eq(gpmpi_select_requested(&policy, &facts).backend, GPMPI_BACKEND_DIRECT);
    facts.bytes = K - 1;
    facts.size_is_known = true;
    ck_assert_int_eq(gpmpi_select_requested(&policy, &facts).backend, GPMPI_BACKEND_STAGED);
}
END_TEST

/* A rank of a Gather that sends 256 B must export as the rule for the root's 1 KiB says. */
START_TEST(exports_follow_the_rule_for_the_calls_size)
{
    const gpmpi_rule ranges[] = {{UINT32_MAX, 0, K, GPMPI_BACKEND_STAGED},
                                 {UINT32_MAX, K, UINT64_MAX, GPMPI_BACKEND_DIRECT}};
    const gpmpi_policy policy = {.rules = ranges, .rule_count = 2};
    const gpmpi_facts facts = {.coll = GPMPI_GATHER, .size_is_known = true, .bytes = K};
    ck_assert_int_eq(gpmpi_select_exports(&policy, &facts, K / 4, false), GPMPI_EXPORT_ALWAYS);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("select");
    tcase_add_loop_test(tests, each_row_takes_its_route, 0, COUNT(rows));
    tcase_add_loop_test(tests, refusals_end_in_staging, 0, COUNT(rows));
    tcase_add_loop_test(tests, each_message_takes_its_route, 0, COUNT(messages));
    tcase_add_test(tests, only_large_messages_are_copied_on_the_gpu);
    tcase_add_test(tests, native_needs_agreement_only_under_ucc);
    tcase_add_test(tests, each_class_has_one_trial);
    tcase_add_test(tests, a_rule_needs_every_possible_size);
    tcase_add_test(tests, exports_follow_the_rule_for_the_calls_size);
    return run_case("select", tests);
}
