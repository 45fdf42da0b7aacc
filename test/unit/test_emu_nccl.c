/* The NCCL stand-in. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../emu/nccl/comm.h"
#include "emu_support.h"

#define WORDS ((size_t)100000)
#define BYTES (4 * WORDS)

static int rank;
static ncclUniqueId id;
static ncclComm_t comm;

static void *at(CUdeviceptr address)
{
    return (void *)(uintptr_t)address;
}

static void start_ranks(int ranks, bool own_hosts)
{
    char host[16];
    OK(ncclGetUniqueId(&id));
    rank = fork_ranks(ranks);
    snprintf(host, sizeof host, "%d", own_hosts ? rank : 0);
    setenv("NCCL_HOSTID", host, 1);
    use_device(0);
}

static void start_comm(int ranks)
{
    start_ranks(ranks, true);
    OK(ncclCommInitRank(&comm, ranks, id, rank));
}

static void finish(void)
{
    meet();
    OK(ncclCommAbort(comm));
    GIVES(0, emu_nccl_live_comms());
    join_ranks();
}

static ncclResult_t state_after(ncclResult_t old)
{
    ncclResult_t state = old;
    while (ncclCommGetAsyncError(comm, &state) == ncclSuccess && state == old)
        usleep(1000);
    return state;
}

static ncclResult_t sum(CUdeviceptr address, size_t words)
{
    return ncclAllReduce(at(address), at(address), words, ncclUint32, ncclSum, comm, NULL);
}

START_TEST(two_ranks_cannot_share_a_gpu)
{
    start_ranks(2, false);
    GIVES(ncclInvalidUsage, ncclCommInitRank(&comm, 2, id, rank));
    finish();
}
END_TEST

START_TEST(collectives_give_their_values)
{
    start_comm(3);
    CUdeviceptr in = filled(3 * WORDS, 0), out = filled(3 * WORDS, 0);
    for (int block = 0; block < 3; block++)
        OK(cuMemsetD32(in + (size_t)block * BYTES, (unsigned)(10 * (rank + 1) + block), WORDS));
    OK(ncclAllReduce(at(in), at(out), WORDS, ncclUint32, ncclSum, comm, NULL));
    GIVES(60, word_at(out + BYTES - 4));
    OK(ncclReduce(at(in), at(out), WORDS, ncclInt32, ncclProd, 1, comm, NULL));
    GIVES(rank == 1 ? 6000 : 60, word_at(out));
    OK(ncclBroadcast(rank == 1 ? at(in) : NULL, at(out), WORDS, ncclUint32, 1, comm, NULL));
    GIVES(20, word_at(out));
    OK(ncclAllGather(at(in), at(out), WORDS, ncclUint32, comm, NULL));
    GIVES(30, word_at(out + 2 * BYTES));
    OK(ncclReduceScatter(at(in), at(out), WORDS, ncclUint32, ncclMax, comm, NULL));
    GIVES(30 + rank, word_at(out));
    OK(ncclAlltoAll(at(in), at(out), WORDS, ncclUint32, comm, NULL));
    GIVES(20 + rank, word_at(out + BYTES));
    OK(ncclGather(at(in), at(out), WORDS, ncclUint32, 2, comm, NULL));
    GIVES(rank == 2 ? 20 : 20 + rank, word_at(out + BYTES));
    OK(ncclScatter(at(in), at(out), WORDS, ncclUint32, 0, comm, NULL));
    GIVES(10 + rank, word_at(out));
    OK(ncclCommFinalize(comm));
    OK(ncclCommDestroy(comm));
    join_ranks();
}
END_TEST

START_TEST(small_floats_round_and_saturate)
{
    static const struct {
        int type;
        ncclRedOp_t op;
        uint32_t a, b, result;
    } cases[] = {
        {ncclFloat16, ncclSum, 0x3c00, 0x4000, 0x4200},  /* 1 + 2 */
        {ncclFloat16, ncclSum, 0x6800, 0x3c00, 0x6800},  /* 2048 + 1, a tie */
        {ncclFloat16, ncclSum, 0x7bff, 0x7bff, 0x7c00},  /* overflow */
        {ncclFloat16, ncclProd, 0x0400, 0xb800, 0x8200}, /* into the subnormals */
        {ncclBfloat16, ncclMin, 0x7fc0, 0x4040, 0x4040}, /* NaN and 3 */
        {ncclBfloat16, ncclSum, 0x4040, 0xc040, 0},
        {10, ncclSum, 0x7e, 0x7e, 0x7e},  /* e4m3: 448 + 448 */
        {11, ncclProd, 0x40, 0x42, 0x46}, /* e5m2: 2 * 3 */
    };
    uint32_t value = cases[_i].a;
    emu_reduce((ncclDataType_t)cases[_i].type, cases[_i].op, &value, &cases[_i].b, 1);
    GIVES(cases[_i].result, value);
}
END_TEST

START_TEST(grouped_messages_match_in_order)
{
    start_comm(3);
    CUdeviceptr out = filled(2 * WORDS, 0), in[] = {filled(WORDS, (uint32_t)rank), filled(1, 9)};
    const int next = (rank + 1) % 3, previous = (rank + 2) % 3;
    OK(ncclGroupStart());
    OK(ncclSend(at(in[0]), WORDS, ncclUint32, next, comm, NULL));
    OK(ncclSend(at(in[1]), 1, ncclUint32, next, comm, NULL));
    OK(ncclSend(at(in[1]), 1, ncclUint32, rank, comm, NULL));
    OK(ncclRecv(at(out), WORDS, ncclUint32, previous, comm, NULL));
    OK(ncclRecv(at(out + BYTES), 1, ncclUint32, previous, comm, NULL));
    OK(ncclRecv(at(out + BYTES + 4), 1, ncclUint32, rank, comm, NULL));
    OK(ncclGroupEnd());
    GIVES(previous, word_at(out + BYTES - 4));
    GIVES(18, word_at(out + BYTES) + word_at(out + BYTES + 4));
    finish();
}
END_TEST

START_TEST(a_send_holds_its_stream)
{
    start_comm(2);
    CUdeviceptr address = filled(1, (uint32_t)rank);
    if (rank == 0)
        hold_stream(NULL);
    OK(rank ? ncclSend(at(address), 4, ncclChar, 0, comm, NULL)
            : ncclRecv(at(address), 4, ncclChar, 1, comm, NULL));
    FAILS(NOT_READY, cuStreamQuery(NULL));
    meet();
    release_stream();
    GIVES(1, word_at(address));
    finish();
}
END_TEST

START_TEST(mismatches_are_errors_on_every_rank)
{
    start_comm(2);
    CUdeviceptr address = filled(2, 0);
    if (_i == 0)
        OK(sum(address, 1 + (size_t)rank));
    else
        OK(rank ? ncclSend(at(address), 4, ncclChar, 0, comm, NULL)
                : ncclRecv(at(address), 8, ncclChar, 1, comm, NULL));
    GIVES(ncclInvalidUsage, state_after(ncclSuccess));
    finish();
}
END_TEST

START_TEST(bad_buffers_are_refused)
{
    uint32_t host = 0;
    start_comm(1);
    CUdeviceptr address = filled(4, 0);
    GIVES(ncclInvalidArgument, sum((uintptr_t)&host, 1));
    GIVES(ncclInvalidArgument, sum(address, 5));
    GIVES(ncclInvalidArgument, sum(address + 1, 1));
    GIVES(ncclInvalidArgument,
          ncclAllGather(at(address + 4), at(address), 2, ncclUint32, comm, NULL));
    emu_fail_set("ncclAllReduce");
    GIVES(ncclSystemError, sum(address, 4));
    OK(sum(address, 4));
    finish();
}
END_TEST

START_TEST(non_blocking_calls_are_in_progress)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    start_ranks(2, true);
    CUdeviceptr address = filled(1, 2);
    GIVES(ncclInProgress, ncclCommInitRankConfig(&comm, 2, id, rank, &config));
    OK(state_after(ncclInProgress));
    if (rank == 1)
        meet();
    GIVES(ncclInProgress, sum(address, 1));
    if (rank == 0) {
        GIVES(ncclInvalidArgument, sum(address, 1));
        OK(cuStreamQuery(NULL));
        meet();
    }
    OK(state_after(ncclInProgress));
    GIVES(4, word_at(address));
    finish();
}
END_TEST

START_TEST(abort_ends_a_lonely_initialisation)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    start_ranks(1, true);
    GIVES(ncclInProgress, ncclCommInitRankConfig(&comm, 2, id, 0, &config));
    finish();
}
END_TEST

START_TEST(an_asynchronous_error_holds_streams_until_abort)
{
    start_comm(2);
    if (rank == 0)
        setenv("EMU_NCCL_ASYNC_ERROR", "1", 1);
    OK(sum(filled(1, 0), 1));
    GIVES(rank == 0 ? ncclSystemError : ncclRemoteError, state_after(ncclSuccess));
    FAILS(NOT_READY, cuStreamQuery(NULL));
    OK(ncclCommAbort(comm));
    OK(cuStreamQuery(NULL));
    join_ranks();
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("nccl");
    tcase_add_test(cases, two_ranks_cannot_share_a_gpu);
    tcase_add_test(cases, collectives_give_their_values);
    tcase_add_loop_test(cases, small_floats_round_and_saturate, 0, 8);
    tcase_add_test(cases, grouped_messages_match_in_order);
    tcase_add_test(cases, a_send_holds_its_stream);
    tcase_add_loop_test(cases, mismatches_are_errors_on_every_rank, 0, 2);
    tcase_add_test(cases, bad_buffers_are_refused);
    tcase_add_test(cases, non_blocking_calls_are_in_progress);
    tcase_add_test(cases, abort_ends_a_lonely_initialisation);
    tcase_add_test(cases, an_asynchronous_error_holds_streams_until_abort);
    return run_cases("emu", cases);
}
