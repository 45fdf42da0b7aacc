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

#define ON(gpu_count, size, has)                                                                   \
    .coll = GPMPI_ALLREDUCE, .gpus = (gpu_count), .bytes = (size), .traits = (has)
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

    {&plain, {ON(4, 256 * K - 1, DEVICE)}, "staged", "small"},
    {&plain, {ON(4, 256 * K, DEVICE)}, "nccl", "many-gpus"},
    {&plain, {ON(4, 8, DEVICE | GPMPI_HAS_GPU_OP)}, "nccl", "many-gpus"},
    {&plain, {ON(1, 2 * M, DEVICE), .many_hosts = true}, "nccl", "many-gpus"},
    {&plain, {ON(2, 2 * M, DEVICE), .many_hosts = true, .ranks = 10000}, "nccl", "many-gpus"},
    {&plain, {ON(4, M, DEVICE | GPMPI_HAS_NO_GPU)}, "staged", "no-gpu"},
    {&plain, {ON(4, M, DEVICE | GPMPI_HAS_NCCL_BUSY)}, "staged", "nccl-busy"},
    {&plain, {ON(4, M, DEVICE), REFUSED(NCCL, NO_NCCL)}, "staged", "no-nccl"},
    {&plain, {ON(4, M, DEVICE), .form = GPMPI_NONBLOCKING}, "staged", "not-blocking"},
    {&plain, {ON(4, M, DEVICE), .form = GPMPI_PERSISTENT}, "staged", "not-blocking"},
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
    {&tuned, {ON(4, M, DEVICE)}, "nccl", "many-gpus"},
    {&tuned, {ON(4, 8 * M, DEVICE)}, "nccl", "rule"},
    {&tuned, {ON(1, 8 * M, DEVICE)}, "direct", "one-gpu"},
    {&tuned, {.coll = GPMPI_BCAST, .gpus = 4, .bytes = 8, .traits = DEVICE}, "direct", "rule"},
    {&tuned, {.coll = GPMPI_SCAN, .gpus = 4, .bytes = 8, .traits = DEVICE}, "staged", "small"},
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
        GPMPI_WHY_NO_RESOURCES;
    const gpmpi_route route = gpmpi_select(rows[_i].policy, &facts);
    ck_assert_int_eq(route.backend, GPMPI_BACKEND_STAGED);
    ck_assert_int_ne(route.reason, GPMPI_WHY_NONE);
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
    tcase_add_test(tests, a_rule_needs_every_possible_size);
    tcase_add_test(tests, exports_follow_the_rule_for_the_calls_size);
    return run_case("select", tests);
}
