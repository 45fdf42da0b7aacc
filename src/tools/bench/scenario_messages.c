/* Exchanges between pairs of ranks: a ping-pong, and a halo by messages or by one-sided calls. */
#include <stdio.h>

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

typedef struct put_halo {
    bench_case c;
    MPI_Win window; /* over the receive buffer */
} put_halo;

static void put_faces(void *context)
{
    const put_halo *halo = context;
    const bench_args *a = &halo->c.args;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, halo->window);
    for (int face = 0; face < BENCH_FACES; face++) {
        const size_t offset = (size_t)face * a->block_bytes;
        MPI_Put((char *)a->send + offset, a->count, a->type, bench_pattern_face_peer(face, 1),
                (MPI_Aint)offset, a->count, a->type, halo->window);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, halo->window);
}

/* Returns false if such memory cannot be in a window here. */
static bool open_window(put_halo *halo)
{
    const bench_args *a = &halo->c.args;
    MPI_Comm_set_errhandler(a->comm, MPI_ERRORS_RETURN);
    const int code = MPI_Win_create(a->recv, (MPI_Aint)halo->c.recv_bytes, 1, MPI_INFO_NULL,
                                    a->comm, &halo->window);
    MPI_Comm_set_errhandler(a->comm, MPI_ERRORS_ARE_FATAL);
    return !bench_world_any(code != MPI_SUCCESS);
}

void bench_scenario_put_halo(bench_row *row, const bench_options *options)
{
    put_halo halo;
    bench_case_open(&halo.c, row, options);
    row->skipped = !open_window(&halo);
    if (!row->skipped) {
        bench_step steps[] = {{.run = bench_case_run, .context = &halo.c},
                              {.run = put_faces, .context = &halo}};
        row->iterations = bench_measure(steps, 2, bench_case_prepare(&halo.c, options));
        row->baseline_us = steps[0].time_us;
        bench_case_record(&halo.c, &steps[1]);
        MPI_Win_free(&halo.window);
    } else if (bench_world.rank == 0) {
        (void)fprintf(stderr, "gpmpi-bench: skipped %s: no window can be made of %s memory\n",
                      row->scenario->name, row->memory->name);
    }
    bench_case_close(&halo.c);
}
