/* Point-to-point messages: a ping-pong, and a halo exchange. */
#include "case.h"
#include "floor.h"
#include "gpu.h"
#include "scenarios.h"
#include "world.h"

#define TAG 1

/* Posts every receive and then every send. The blocking form also waits for them. Each face is a
 * block of the buffer, and has a tag of its own. */
static void issue_halo(const bench_mpi *mpi, bench_form form, bench_args *a)
{
    const bool persistent = form == BENCH_PERSISTENT;
    __typeof__(MPI_Irecv) *post_recv = persistent ? mpi->Recv_init : mpi->Irecv;
    __typeof__(MPI_Isend) *post_send = persistent ? mpi->Send_init : mpi->Isend;
    for (int face = 0; face < BENCH_FACES; face++)
        post_recv((char *)a->recv + (size_t)face * a->block_bytes, a->count, a->type,
                  bench_pattern_face_peer(face, -1), TAG + face, a->comm, &a->requests[face]);
    for (int face = 0; face < BENCH_FACES; face++)
        post_send((char *)a->send + (size_t)face * a->block_bytes, a->count, a->type,
                  bench_pattern_face_peer(face, 1), TAG + face, a->comm,
                  &a->requests[BENCH_FACES + face]);
    if (persistent)
        a->request_count = 2 * BENCH_FACES;
    else
        mpi->Waitall(2 * BENCH_FACES, a->requests, a->statuses);
}

const bench_operation bench_halo = {.pattern = {BENCH_EACH_FACE, BENCH_EACH_FACE, BENCH_FROM_FACE},
                                    .issue = issue_halo,
                                    .point_to_point = true};

/* Ranks 0 and 1 send each other their inputs, one after the other. It has no `issue`, because
 * staging by hand copies between the receive and the send. */
const bench_operation bench_ping_pong = {
    .pattern = {BENCH_ONE_AT_PAIR, BENCH_ONE_AT_PAIR, BENCH_FROM_PARTNER}, .point_to_point = true};

static void round_trip(void *context)
{
    const bench_case *c = context;
    const bench_args *a = &c->args;
    const bench_mpi *mpi = bench_case_mpi(c);
    const bool by_hand = c->pinned_send != NULL;
    /* Each rank is the sender once. */
    for (int sender = 0; sender < 2 && bench_world.rank < 2; sender++) {
        if (bench_world.rank == sender) {
            if (by_hand)
                bench_gpu_copy(c->pinned_send, a->send, c->send_bytes);
            mpi->Send(by_hand ? c->pinned_send : a->send, a->count, a->type, 1 - sender, TAG,
                      a->comm);
        } else {
            mpi->Recv(by_hand ? c->pinned_recv : a->recv, a->count, a->type, sender, TAG, a->comm,
                      MPI_STATUS_IGNORE);
            if (by_hand)
                bench_gpu_copy(a->recv, c->pinned_recv, c->recv_bytes);
        }
    }
}

void bench_scenario_ping_pong(bench_row *row, const bench_options *options)
{
    bench_case c;
    bench_case_open(&c, row, options);
    bench_case_measure(&c, (bench_step){.run = round_trip, .context = &c},
                       bench_case_prepare(&c, options));
    row->time_us /= 2;
    /* One way, the sender reads the message and the receiver writes it. */
    if (row->memory->on_gpu)
        row->floor_us = bench_floor_us(c.recv_bytes);
    bench_case_close(&c);
}
