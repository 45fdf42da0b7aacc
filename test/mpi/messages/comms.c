/* Messages on communicators of every origin, and on ones that have been freed. */
#include "messages.h"

enum {
    TAG = 5
};

/* ---- Ways to make an intracommunicator ---- */

static MPI_Comm by_dup(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    return comm;
}

static MPI_Comm by_idup(void)
{
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_idup(WORLD, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return comm;
}

static MPI_Comm by_split(void)
{
    MPI_Comm comm;
    MPI_Comm_split(WORLD, test_rank % 2, -test_rank, &comm);
    return comm;
}

static MPI_Comm by_split_type(void)
{
    MPI_Comm comm;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, -test_rank, MPI_INFO_NULL, &comm);
    return comm;
}

/* Rank 0 takes no part, so the ranks have made different numbers of communicators afterwards. */
static MPI_Comm by_create_group(void)
{
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Group all, rest;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_excl(all, 1, (int[]){0}, &rest);
    if (test_rank != 0)
        MPI_Comm_create_group(WORLD, rest, TAG, &comm);
    MPI_Group_free(&rest);
    MPI_Group_free(&all);
    return comm;
}

static MPI_Comm by_create(void)
{
    MPI_Comm comm;
    MPI_Group all, ends;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 2, (int[]){test_size - 1, 0}, &ends);
    MPI_Comm_create(WORLD, ends, &comm);
    MPI_Group_free(&ends);
    MPI_Group_free(&all);
    return comm;
}

static MPI_Comm by_cart(void)
{
    MPI_Comm comm;
    MPI_Cart_create(WORLD, 2, (int[]){1, test_size}, (int[]){0, 1}, 1, &comm);
    return comm;
}

static MPI_Comm by_cart_sub(void)
{
    MPI_Comm grid = by_cart(), row;
    MPI_Cart_sub(grid, (int[]){0, 1}, &row);
    MPI_Comm_free(&grid);
    return row;
}

static MPI_Comm by_dist_graph(void)
{
    MPI_Comm comm;
    MPI_Dist_graph_create_adjacent(WORLD, 1, (int[]){previous_rank()}, (int[]){1}, 1,
                                   (int[]){next_rank()}, (int[]){1}, MPI_INFO_NULL, 0, &comm);
    return comm;
}

/* Between rank 0 and all the others. */
static MPI_Comm new_intercomm(void)
{
    MPI_Comm side, both;
    MPI_Comm_split(WORLD, test_rank == 0, 0, &side);
    MPI_Intercomm_create(side, 0, WORLD, test_rank == 0, TAG, &both);
    MPI_Comm_free(&side);
    return both;
}

static MPI_Comm by_merge(void)
{
    MPI_Comm both = new_intercomm(), merged;
    MPI_Intercomm_merge(both, test_rank == 0, &merged);
    MPI_Comm_free(&both);
    return merged;
}

/* ---- Cases ---- */

static MPI_Comm (*make_comm)(void);

/* Two communicators have the same ranks, and their messages the same tag. The receives come in the
 * opposite order to the sends, so only the communicator tells the messages apart. */
static void cross(const MPI_Comm *comms)
{
    test_buffer out[2], in[2];
    MPI_Request sends[2];
    int rank, size;
    MPI_Comm_rank(comms[0], &rank);
    MPI_Comm_size(comms[0], &size);
    const int from = (rank + size - 1) % size;
    const call_counts before = counts_now();
    for (int i = 0; i < 2; i++) {
        out[i] = new_message(MEM_DEVICE, SMALL + (size_t)i, 2 * rank + i);
        in[i] = new_blank(MEM_DEVICE, SMALL + (size_t)i);
        sends[i] = issend_all(&out[i], (rank + 1) % size, TAG, comms[i]);
    }
    for (int i = 1; i >= 0; i--) {
        MPI_Status status;
        recv_all(&in[i], MPI_ANY_SOURCE, TAG, comms[i], &status);
        expect_status(&status, from, TAG, in[i].size);
        expect_message(&in[i], 2 * from + i);
    }
    wait_for_all(2, sends);
    expect_counted(before, 4, 0);
    for (int i = 0; i < 2; i++) {
        buffer_free(&out[i]);
        buffer_free(&in[i]);
    }
}

static void on_two_alike(void)
{
    MPI_Comm comms[2];
    comms[0] = make_comm();
    comms[1] = make_comm();
    if (comms[0] == MPI_COMM_NULL)
        return;
    cross(comms);
    pass_new_around(comms[1], MEM_DEVICE, MEM_DEVICE, LARGE);
    MPI_Comm_free(&comms[0]);
    MPI_Comm_free(&comms[1]);
}

static int count_deletion(MPI_Comm comm, int keyval, void *value, void *deletions)
{
    (void)comm, (void)keyval, (void)value;
    ++*(int *)deletions;
    return MPI_SUCCESS;
}

/* Each communicator is freed with its messages pending, and the next may get the same handle. It
 * must be gone once they are complete. */
static void freed_with_messages_pending(void)
{
    enum {
        ROUNDS = 6
    };
    test_buffer out[ROUNDS], in[ROUNDS];
    MPI_Request receives[ROUNDS], sends[ROUNDS];
    static int deletions;
    int keyval;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, &keyval, &deletions);
    const call_counts before = counts_now();
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Comm comm = i % 2 ? by_idup() : by_dup();
        MPI_Comm_set_attr(comm, keyval, NULL);
        out[i] = new_message(i % 3 ? MEM_DEVICE : MEM_POOL, LARGE, MAX_RANKS * i + test_rank);
        in[i] = new_blank(MEM_DEVICE, LARGE);
        receives[i] = irecv_all(&in[i], MPI_ANY_SOURCE, TAG, comm);
        sends[i] = isend_all(&out[i], next_rank(), TAG, comm);
        MPI_Comm_free(&comm);
    }
    for (int i = ROUNDS - 1; i >= 0; i--) {
        MPI_Status status;
        MPI_Wait(&receives[i], &status);
        expect_status(&status, previous_rank(), TAG, LARGE);
        expect_message(&in[i], MAX_RANKS * i + previous_rank());
    }
    wait_for_all(ROUNDS, sends);
    expect_counted(before, 2 * ROUNDS, 0);
    CHECK(deletions == ROUNDS, "%d of %d communicators are gone", deletions, ROUNDS);
    MPI_Comm_free_keyval(&keyval);
    for (int i = 0; i < ROUNDS; i++) {
        buffer_free(&out[i]);
        buffer_free(&in[i]);
    }
}

/* MPI_Comm_free does not wait for other ranks, in MPICH or in Open MPI. So the receiver may have
 * freed the communicator before the message is sent, or the sender before it is received. */
static void freed_before_the_peer_posts(void)
{
    for (int first = 0; first < 2; first++) {
        MPI_Comm comm = by_dup();
        MPI_Request request = MPI_REQUEST_NULL;
        test_buffer buffer = new_message(MEM_DEVICE, LARGE, test_rank);
        if (test_rank != first)
            meet();
        if (test_rank == 0)
            request = isend_all(&buffer, 1, TAG, comm);
        if (test_rank == 1)
            request = irecv_all(&buffer, 0, TAG, comm);
        MPI_Comm_free(&comm);
        if (test_rank == first)
            meet();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (test_rank <= 1) {
            (test_rank == 0 ? expect_sent : expect_received)(facts_of(0, 1, &buffer));
            expect_message(&buffer, 0);
        }
        buffer_free(&buffer);
    }
}

static void across(MPI_Comm intercomm)
{
    test_buffer out = new_message(MEM_DEVICE, LARGE, test_rank), in = new_blank(MEM_DEVICE, LARGE);
    for (int peer = 0; peer < (test_rank == 0 ? test_size - 1 : 1); peer++) {
        const int world_peer = test_rank == 0 ? peer + 1 : 0;
        message_facts sent = facts_of(test_rank, world_peer, &out),
                      received = facts_of(world_peer, test_rank, &in);
        MPI_Status status;
        sent.intercomm = received.intercomm = true;
        MPI_Request request = irecv_all(&in, peer, TAG, intercomm);
        ssend_all(&out, peer, TAG, intercomm);
        expect_sent(sent);
        MPI_Wait(&request, &status);
        expect_received(received);
        expect_status(&status, peer, TAG, LARGE);
        expect_message(&in, world_peer);
    }
    buffer_free(&out);
    buffer_free(&in);
}

/* Empty messages on an intercommunicator must not be mistaken for those of the same two ranks on
 * another communicator. */
static void intercommunicators(void)
{
    MPI_Comm intercomm = new_intercomm(), copy;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    MPI_Comm_dup(intercomm, &copy);
    across(intercomm);
    across(copy);
    if (test_rank == 0)
        MPI_Isend(NULL, 0, MPI_BYTE, 0, TAG, intercomm, &request);
    pass_new_around(WORLD, MEM_DEVICE, MEM_DEVICE, SMALL);
    if (test_rank == 1) {
        test_buffer in = new_blank(MEM_DEVICE, SMALL);
        recv_all(&in, 0, TAG, intercomm, &status);
        expect_status(&status, 0, TAG, 0);
        expect_blank(&in);
        buffer_free(&in);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&copy);
    MPI_Comm_free(&intercomm);
}

/* The error goes to the handler of the receive's communicator, once, and the sender succeeds. */
static void truncation_reaches_the_handler(void)
{
    MPI_Comm comm = new_noting_comm();
    for (int turn = 0; turn < 4; turn++) {
        const size_t bytes = turn < 2 ? SMALL : LARGE;
        test_buffer out = new_message(MEM_DEVICE, bytes, test_rank),
                    in = new_blank(turn % 2 ? MEM_HOST : MEM_DEVICE, bytes - 1);
        MPI_Request request = isend_all(&out, next_rank(), TAG, comm);
        expect_class(recv_all(&in, previous_rank(), TAG, comm, MPI_STATUS_IGNORE),
                     MPI_ERR_TRUNCATE);
        expect_class(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
        buffer_expect_guards(&in, "the truncated receive");
        buffer_free(&out);
        buffer_free(&in);
    }
    pass_new_around(comm, MEM_DEVICE, MEM_DEVICE, SMALL);
    MPI_Comm_free(&comm);
}

/* The info key is for collectives too, so it should be equal on all ranks. If it is not, a message
 * takes its sender's route. */
static void backends_differ(void)
{
    test_buffer out = new_message(MEM_DEVICE, SMALL, test_rank), in = new_blank(MEM_DEVICE, SMALL);
    MPI_Status status;
    MPI_Info info;
    MPI_Comm comm;
    MPI_Info_create(&info);
    if (test_rank == 0)
        MPI_Info_set(info, "gpmpi_backend", "staged");
    MPI_Comm_dup_with_info(WORLD, info, &comm);
    MPI_Request request = isend_all(&out, next_rank(), TAG, comm);
    recv_all(&in, previous_rank(), TAG, comm, &status);
    if (test_rank == 0)
        CHECK(route_is(test_route(), "direct"), "the receive's route is %s", test_route());
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (test_rank == 1)
        CHECK(route_is(test_route(), "direct"), "the send's route is %s", test_route());
    expect_status(&status, previous_rank(), TAG, SMALL);
    expect_message(&in, previous_rank());
    MPI_Comm_free(&comm);
    MPI_Info_free(&info);
    buffer_free(&out);
    buffer_free(&in);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        MPI_Comm (*make)(void);
    } origins[] = {{"dup", by_dup},
                   {"idup", by_idup},
                   {"split", by_split},
                   {"split-type", by_split_type},
                   {"create-group", by_create_group},
                   {"create", by_create},
                   {"cart", by_cart},
                   {"cart-sub", by_cart_sub},
                   {"dist-graph", by_dist_graph},
                   {"intercomm-merge", by_merge}};
    static const test_case cases[] = {{"freed-with-messages-pending", freed_with_messages_pending},
                                      {"freed-before-the-peer-posts", freed_before_the_peer_posts},
                                      {"intercommunicators", intercommunicators},
                                      {"backends-differ", backends_differ},
                                      {"truncation", truncation_reaches_the_handler}};
    messages_start(argc, argv, 0);
    for (size_t i = 0; i < COUNT_OF(origins); i++) {
        make_comm = origins[i].make;
        test_run(origins[i].name, on_two_alike);
    }
    return messages_run(cases, COUNT_OF(cases));
}
