/* Messages in memory that is oddly placed, that comes and goes, or that is short. */
#include "messages.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    TAG = 5
};

/* The allocator gives the same address each time, so a stale mapping would show old bytes. */
static void allocate_send_free(void)
{
    test_buffer in = new_blank(MEM_DEVICE, SMALL);
    for (int round = 0; round < 200; round++) {
        test_buffer out = buffer_new(MEM_DEVICE, SMALL, 0);
        test_context("round %d", round);
        pass_once(WORLD, &out, &in, PERHAPS);
        if (round % 2) /* only a second message maps it */
            pass_once(WORLD, &out, &in, NEVER);
        buffer_free(&out);
        if (round % 3 == 0) {
            buffer_free(&in);
            in = new_blank(MEM_DEVICE, SMALL);
        }
    }
    buffer_free(&in);
}

static void odd_offsets(void)
{
    static const size_t sizes[] = {1, 15, 37, 70001};
    for (size_t i = 0; i < 4 * COUNT_OF(sizes); i++) {
        const size_t bytes = sizes[i % COUNT_OF(sizes)], step = (size_t)1 << i / COUNT_OF(sizes);
        const size_t offset = step * (size_t)(test_rank + 1);
        test_buffer out = buffer_new(i % 3 ? MEM_DEVICE : MEM_POOL, bytes, offset),
                    in = buffer_new(MEM_DEVICE, bytes, 3 * offset + i % 2);
        test_context("%zu bytes at offset %zu", bytes, offset);
        pass_around(WORLD, &out, &in);
        buffer_free(&out);
        buffer_free(&in);
    }
}

static void one_rank_differs(void)
{
    static const mem_kind kinds[] = {MEM_POOL, MEM_VMM, MEM_MANAGED, MEM_PINNED, MEM_HOST};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const mem_kind mine = test_rank == test_size - 1 ? kinds[i] : MEM_DEVICE;
        test_context("%s memory on the last rank", mem_name(kinds[i]));
        pass_new_around(WORLD, mine, mine, kinds[i] == MEM_MANAGED ? 64 * KIB : 4 * MIB + 4);
    }
}

static void application_mapping_survives(void)
{
    test_buffer out = buffer_new(MEM_DEVICE, LARGE, 0), in = new_blank(MEM_DEVICE, LARGE),
                peer = out;
    CUipcMemHandle mine, all[MAX_RANKS];
    CUdeviceptr mapped;
    test_release_caches(); /* CUDA refuses to open an address whose freed memory is still mapped */
    CU(cuIpcGetMemHandle(&mine, (uintptr_t)out.base));
    test_allgather(WORLD, &mine, all, sizeof mine);
    CU(cuIpcOpenMemHandle(&mapped, all[previous_rank()], CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    peer.data = (char *)(uintptr_t)mapped + ((char *)out.data - out.base);

    pass_around(WORLD, &out, &in);
    test_release_caches();
    put_message(&out, test_rank);
    meet();
    expect_message(&peer, previous_rank());
    CU(cuIpcCloseMemHandle(mapped));
    meet();
    pass_around(WORLD, &out, &in);
    buffer_free(&out);
    buffer_free(&in);
}

/* ---- Datatypes ---- */

/* A type from MPI_BOTTOM, with a field in each kind of memory, starting with `first`. */
static MPI_Datatype new_fields(test_buffer *fields, int first, int salt)
{
    MPI_Aint places[MEM_KINDS];
    MPI_Datatype type;
    for (int i = 0; i < MEM_KINDS; i++) {
        fields[i] = new_message((mem_kind)((first + i) % MEM_KINDS), SMALL, salt + i);
        MPI_Get_address(fields[i].data, &places[i]);
    }
    MPI_Type_create_hindexed_block(MEM_KINDS, SMALL, places, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
}

/* No route is preferred for such a mixture, but each end must be counted. */
static void bottom_spans_allocations(void)
{
    test_buffer out[MEM_KINDS], in[MEM_KINDS];
    MPI_Datatype sent = new_fields(out, test_rank, 10 * test_rank),
                 received = new_fields(in, test_rank + 3, 100);
    MPI_Request request;
    const call_counts before = counts_now();
    MPI_Irecv(MPI_BOTTOM, 1, received, previous_rank(), TAG, WORLD, &request);
    MPI_Send(MPI_BOTTOM, 1, sent, next_rank(), TAG, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    const call_counts now = counts_now();
    CHECK(test_plain || now.direct + now.staged == before.direct + before.staged + 2,
          "the two ends were not counted once each");
    for (int i = 0; i < MEM_KINDS; i++) {
        expect_message(&in[i], 10 * previous_rank() + i);
        buffer_free(&out[i]);
        buffer_free(&in[i]);
    }
    MPI_Type_free(&sent);
    MPI_Type_free(&received);
}

/* Passes `count` items of `type` around. They span `bytes`, of which `is_data` names the type's. */
static void pass_typed(MPI_Datatype type, int count, size_t bytes, bool (*is_data)(size_t at),
                       mem_kind source, mem_kind target)
{
    test_buffer out = buffer_new(source, bytes, 0), in = new_blank(target, bytes);
    uint8_t *image = test_alloc(bytes);
    message_facts sent = facts_of(test_rank, next_rank(), &out),
                  received = facts_of(previous_rank(), test_rank, &in);
    sent.target = in.kind;
    received.source = out.kind;
    int size;
    MPI_Aint lb, extent;
    MPI_Type_size(type, &size);
    MPI_Type_get_extent(type, &lb, &extent);
    sent.send = received.receive =
        (buffer_use){(size_t)count * (size_t)size, .gaps = size < extent};
    test_context("from %s to %s memory", mem_name(source), mem_name(target));
    for (uint64_t use = 0; use < 2; use++) {
        MPI_Request request;
        MPI_Status status;
        int items;
        rng_bytes(&(rng){rng_mix(use, (uint64_t)test_rank)}, image, bytes);
        buffer_put(&out, image);
        MPI_Irecv(in.data, count, type, previous_rank(), TAG, WORLD, &request);
        snprintf(received.posted, sizeof received.posted, "%s", test_route());
        MPI_Send(out.data, count, type, next_rank(), TAG, WORLD);
        expect_sent(sent);
        MPI_Wait(&request, &status);
        expect_received(received);
        MPI_Get_count(&status, type, &items);
        CHECK(items == count, "the status has %d items, not %d", items, count);
        rng_bytes(&(rng){rng_mix(use, (uint64_t)previous_rank())}, image, bytes);
        for (size_t at = 0; at < bytes; at++)
            image[at] = is_data(at) ? image[at] : BLANK;
        buffer_expect(&in, image, "the message");
    }
    free(image);
    buffer_free(&out);
    buffer_free(&in);
}

static void pass_typed_every_way(MPI_Datatype type, int count, size_t bytes,
                                 bool (*is_data)(size_t))
{
    MPI_Type_commit(&type);
    pass_typed(type, count, bytes, is_data, MEM_DEVICE, MEM_DEVICE);
    pass_typed(type, count, bytes, is_data, MEM_POOL, MEM_DEVICE);
    pass_typed(type, count, bytes, is_data, MEM_DEVICE, MEM_HOST);
    pass_typed(type, count, bytes, is_data, MEM_POOL, MEM_HOST);
    MPI_Type_free(&type);
}

/* A char, a double and an int32_t, in 24 bytes. */
static bool is_in_struct(size_t at)
{
    return at % 24 == 0 || (at % 24 >= 8 && at % 24 < 20);
}

static void padded_structs(void)
{
    enum {
        ITEMS = 30000
    };
    MPI_Datatype fields, type;
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){0, 8, 16},
                           (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_INT32_T}, &fields);
    MPI_Type_create_resized(fields, 0, 24, &type);
    MPI_Type_free(&fields);
    pass_typed_every_way(type, ITEMS, 24 * ITEMS, is_in_struct);
}

static bool is_in_vector(size_t at)
{
    return at % 12 < 4;
}

static void vector_of_100000_blocks(void)
{
    enum {
        BLOCKS = 100000
    };
    MPI_Datatype type;
    MPI_Type_vector(BLOCKS, 1, 3, MPI_INT32_T, &type);
    pass_typed_every_way(type, 1, 12 * BLOCKS, is_in_vector);
}

/* ---- The GPU's free memory. These need the GPU to themselves. ---- */

static int64_t used_when_all_are_here(void)
{
    meet();
    const int64_t used = gpu_bytes_used();
    meet();
    return used;
}

/* Memory that its owner has freed stays allocated while a peer maps it. */
static void freed_memory_returns(void)
{
    /* gpmpi may keep 64 MiB a rank; any one allocation is larger than all of that. */
    const size_t kept = 64 * MIB * (size_t)test_size;
    const size_t bytes = test_on_stand_in() ? kept + 8 * MIB : GIB;
    pass_new_around(WORLD, MEM_DEVICE, MEM_DEVICE, LARGE); /* loading kernels takes memory too */
    const int64_t before = used_when_all_are_here();
    for (int round = 0; round < 2; round++) {
        test_buffer out = buffer_new(MEM_DEVICE, bytes, 0), in = buffer_new(MEM_DEVICE, bytes, 0);
        buffer_reshape(&out, LARGE, 0);
        buffer_reshape(&in, LARGE, 0);
        pass_around(WORLD, &out, &in);
        buffer_free(&out);
        buffer_free(&in);
    }
    bool returned = false;
    for (int attempt = 0; attempt < 250 && !returned; attempt++) {
        sleep_ms(20);
        returned = test_all(gpu_bytes_used() <= before + (int64_t)kept);
    }
    CHECK(returned, "%d MiB are still allocated", (int)((gpu_bytes_used() - before) >> 20));
}

/* MPI_Sendrecv_replace always passes through the sender's host heaps, which both ranks pin. */
static void released_heaps_are_unpinned(void)
{
    static const size_t sizes[] = {SMALL, LARGE};
    if (!test_on_stand_in()) {
        test_skip("only the stand-in counts pinned memory");
        return;
    }
    let_all_launch();
    test_release_caches();
    const long before = stand_in_count("emu_live_registrations");
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        test_buffer buffer = new_message(MEM_DEVICE, sizes[i], test_rank);
        MPI_Sendrecv_replace(buffer.data, (int)buffer.size, MPI_BYTE, next_rank(), 0,
                             previous_rank(), 0, WORLD, MPI_STATUS_IGNORE);
        expect_route_among(test_route(), "direct/buffered");
        expect_message(&buffer, previous_rank());
        buffer_free(&buffer);
    }
    bool unpinned = false;
    for (int tries = 0; tries < TRIES && !unpinned; tries++) {
        progress_for_ms(5);
        test_release_caches();
        unpinned = test_all(stand_in_count("emu_live_registrations") <= before);
    }
    CHECK(unpinned, "%ld ranges are pinned after gpmpi_release_caches, not %ld",
          stand_in_count("emu_live_registrations"), before);
}

static void duplicates_take_no_memory(void)
{
    enum {
        COMMS = 200
    };
    MPI_Comm comms[COMMS];
    test_buffer out = buffer_new(MEM_POOL, SMALL, 0), in = new_blank(MEM_DEVICE, SMALL);
    pass_around(WORLD, &out, &in);
    meet();
    const usage before = usage_now();
    for (int i = 0; i < COMMS; i++) {
        MPI_Comm_dup(WORLD, &comms[i]);
        pass_once(comms[i], &out, &in, NEVER);
    }
    const usage after = usage_now();
    CHECK(after.gpu - before.gpu < 32 * (int64_t)MIB &&
              after.resident - before.resident < 32 * (int64_t)MIB,
          "the duplicates took %d MiB of the GPU and %d MiB of the host",
          (int)((after.gpu - before.gpu) >> 20), (int)((after.resident - before.resident) >> 20));
    for (int i = 0; i < COMMS; i++)
        MPI_Comm_free(&comms[i]);
    buffer_free(&out);
    buffer_free(&in);
}

static void gpu_is_full(void)
{
    if (!test_option("full-gpu", NULL)) {
        test_skip("it needs --full-gpu");
        return;
    }
    test_buffer mapped = buffer_new(MEM_DEVICE, 2 * MIB, 0),
                pooled = buffer_new(MEM_POOL, 2 * MIB, 0);
    test_release_caches();
    fill_gpu();
    for (int use = 0; use < 2; use++) {
        pass_once(WORLD, &mapped, &pooled, PERHAPS);
        pass_once(WORLD, &pooled, &mapped, PERHAPS);
    }
    empty_gpu();
    buffer_free(&mapped);
    buffer_free(&pooled);
}

/* The job gives it a /dev/shm of 64 MB. */
static void larger_than_dev_shm(void)
{
    test_buffer out = buffer_new(MEM_POOL, 40 * MIB, 0), in = buffer_new(MEM_POOL, 40 * MIB, 0);
    pass_once(WORLD, &out, &in, NEVER);
    buffer_free(&out);
    buffer_free(&in);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"kinds/allocate-send-free", allocate_send_free},
        {"kinds/odd-offsets", odd_offsets},
        {"kinds/one-rank-differs", one_rank_differs},
        {"kinds/application-mapping-survives", application_mapping_survives},
        {"types/bottom-spans-allocations", bottom_spans_allocations},
        {"types/padded-structs", padded_structs},
        {"types/vector-of-100000-blocks", vector_of_100000_blocks},
        {"usage/released-heaps", released_heaps_are_unpinned}, /* before others pin them */
        {"usage/freed-memory-returns", freed_memory_returns},
        {"usage/duplicates", duplicates_take_no_memory},
        {"gpu-is-full", gpu_is_full},
        {"larger-than-dev-shm", larger_than_dev_shm}};
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
