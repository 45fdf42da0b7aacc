/* Kinds of memory, alignments, and allocations that come and go. */
#include "harness/harness.h"

#include <stdlib.h>

static void sum_in(mem_kind kind, size_t bytes, size_t send_offset, size_t recv_offset)
{
    test_context("%s, %zu bytes", mem_name(kind), bytes);
    test_buffer send = buffer_new(kind, bytes, send_offset);
    test_buffer recv = buffer_new(kind, bytes, recv_offset);
    test_routed_sum(MPI_COMM_WORLD, &send, &recv, 1);
    test_routed_sum(MPI_COMM_WORLD, &send, &recv, 2);
    test_routed_sum(MPI_COMM_WORLD, NULL, &recv, 3);
    buffer_free(&send);
    buffer_free(&recv);
}

static void on_all_ranks_and_on_one(mem_kind kind, size_t large)
{
    for (int one = 0; one < 2; one++) {
        mem_kind mine = one && test_rank != test_size - 1 ? MEM_DEVICE : kind;
        sum_in(mine, 100, 0, 0);
        sum_in(mine, large, 0, 0);
    }
}

static void pool_memory(void)
{
    on_all_ranks_and_on_one(MEM_POOL, 4 * MIB + 4);
}

static void several_chunks(void)
{
    on_all_ranks_and_on_one(MEM_VMM, 4 * MIB + 4);
}

static void managed_memory(void)
{
    on_all_ranks_and_on_one(MEM_MANAGED, 64 * KIB);
}

static void one_rank_on_the_host(void)
{
    on_all_ranks_and_on_one(MEM_PINNED, 4 * MIB);
    on_all_ranks_and_on_one(MEM_HOST, 300 * KIB);
}

static void odd_offsets(void)
{
    for (size_t step = 1; step <= 8; step *= 2) {
        size_t offset = step * (size_t)(test_rank + 1);
        sum_in(MEM_DEVICE, 36, offset, 3 * offset);
        sum_in(MEM_DEVICE, 70004, offset, 0);
    }
}

static void allocate_sum_free(void)
{
    for (int round = 0; round < 200; round++) {
        test_buffer buffer = buffer_new(MEM_DEVICE, 256, 0);
        test_routed_sum(MPI_COMM_WORLD, NULL, &buffer, round);
        if (round % 2) /* by default only a second use maps it */
            test_routed_sum(MPI_COMM_WORLD, NULL, &buffer, -round);
        buffer_free(&buffer);
    }
}

static void application_mapping_survives(void)
{
    if (test_size < 2) {
        test_skip("needs 2 ranks");
        return;
    }
    test_buffer buffer = buffer_new(MEM_DEVICE, 4 * MIB, 0), peer = buffer;
    CUipcMemHandle mine, *all = test_alloc((size_t)test_size * sizeof *all);
    CUdeviceptr mapped;
    test_release_caches(); /* CUDA refuses to open an address whose freed memory is still mapped */
    CU(cuIpcGetMemHandle(&mine, (uintptr_t)buffer.base));
    test_allgather(MPI_COMM_WORLD, &mine, all, sizeof mine);
    CU(cuIpcOpenMemHandle(&mapped, all[(test_rank + 1) % test_size],
                          CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    peer.data = (char *)(uintptr_t)mapped + ((char *)buffer.data - buffer.base);

    test_routed_sum(MPI_COMM_WORLD, NULL, &buffer, 0);
    test_release_caches();
    test_all(true);
    buffer_expect_ints(&peer, test_size * (test_size + 1) / 2, test_size, "the peer's buffer");
    CU(cuIpcCloseMemHandle(mapped));
    test_all(true);
    test_routed_sum(MPI_COMM_WORLD, NULL, &buffer, 1);
    buffer_free(&buffer);
    free(all);
}

/* One type from MPI_BOTTOM, with a field in each kind of memory. */
static void bottom_spans_allocations(void)
{
    enum {
        INTS = 50
    };
    test_buffer fields[MEM_KINDS];
    MPI_Aint places[MEM_KINDS];
    for (int i = 0; i < MEM_KINDS; i++) {
        fields[i] = buffer_new((mem_kind)((i + test_rank) % MEM_KINDS), INTS * sizeof(int32_t), 0);
        buffer_put_ints(&fields[i], test_rank == 0 ? 100 * i : -1, 1);
        MPI_Get_address(fields[i].data, &places[i]);
    }
    MPI_Datatype type;
    MPI_Type_create_hindexed_block(MEM_KINDS, INTS, places, MPI_INT32_T, &type);
    MPI_Type_commit(&type);
    MPI_Bcast(MPI_BOTTOM, 1, type, 0, MPI_COMM_WORLD);
    if (test_placement_of(MPI_COMM_WORLD).hosts > 1)
        expect_routed(&(test_call){.comm = MPI_COMM_WORLD,
                                   .pattern = PATTERN_BROADCAST,
                                   .recv = &(test_buffer){.kind = MEM_VMM},
                                   .recv_bytes = MEM_KINDS * sizeof(int32_t[INTS]),
                                   .gaps = true});
    else
        expect_route(test_backend_is("auto") && !test_under_mps() && !test_poses_gpu()
                         ? "staged/unmappable"
                         : test_one_gpu_route());
    for (int i = 0; i < MEM_KINDS; i++) {
        buffer_expect_ints(&fields[i], 100 * i, 1, "a field");
        buffer_free(&fields[i]);
    }
    MPI_Type_free(&type);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"allocate-sum-free", allocate_sum_free},
        {"pool-memory", pool_memory},
        {"several-chunks", several_chunks},
        {"managed-memory", managed_memory},
        {"one-rank-on-the-host", one_rank_on_the_host},
        {"odd-offsets", odd_offsets},
        {"application-mapping-survives", application_mapping_survives},
        {"bottom-spans-allocations", bottom_spans_allocations},
    };
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
