/* The oracle: the bytes, status, error and route that each operation of a program must give. */
#include "program.h"

#include <stdlib.h>
#include <string.h>

enum {
    SENDER_GAP = 0x5A
};

int rank_in(const program *p, comm_id comm, int world_rank)
{
    const bool reversed = p->other_comm == KEPT_REVERSED || p->other_comm == NEW_REVERSED;
    if (comm == COMM_SELF)
        return 0;
    return comm == COMM_OTHER && reversed ? test_size - 1 - world_rank : world_rank;
}

static size_t bytes_of(const program *p, int index)
{
    return shape_bytes(&p->operations[SEND_OF(index)].shape);
}

static void lay_message(const program *p, int pass, int index, const shape *s, uint8_t *image)
{
    const size_t bytes = bytes_of(p, index) < shape_bytes(s) ? bytes_of(p, index) : shape_bytes(s);
    void *packed = test_alloc(bytes);
    rng_bytes(&(rng){rng_mix(p->seed, (uint64_t)pass * MAX_MESSAGES + (uint64_t)index)}, packed,
              bytes);
    shape_unpack(s, image, packed, bytes);
    free(packed);
}

uint8_t *initial_image(const program *p, int pass, int id)
{
    if (IS_RECEIVE(id) && p->operations[id].replaces)
        id = p->operations[id].partner;
    const shape *s = &p->operations[id].shape;
    uint8_t *image =
        memset(test_alloc(shape_span(s)), IS_RECEIVE(id) ? BLANK : SENDER_GAP, shape_span(s));
    if (!IS_RECEIVE(id))
        lay_message(p, pass, MESSAGE_OF(id), s, image);
    return image;
}

uint8_t *final_image(const program *p, int pass, int id, int index)
{
    uint8_t *image = initial_image(p, pass, id);
    lay_message(p, pass, index, &p->operations[id].shape, image);
    return image;
}

/* MPI does not say what the elements of a truncated receive hold. Its gaps must be untouched. */
static void adopt_elements(const shape *s, uint8_t *image, const test_buffer *buffer)
{
    uint8_t *got = test_alloc(buffer->size), *packed = test_alloc(shape_bytes(s));
    buffer_get(buffer, got);
    shape_pack(s, packed, got, shape_bytes(s));
    shape_unpack(s, image, packed, shape_bytes(s));
    free(packed);
    free(got);
}

void check_bytes(const program *p, int pass, int id, int index, const test_buffer *buffer)
{
    uint8_t *image = final_image(p, pass, id, index);
    if (is_truncated(p, MESSAGE_OF(id)))
        adopt_elements(&p->operations[id].shape, image, buffer);
    buffer_expect(buffer, image, "the receive buffer");
    free(image);
}

static void check_envelope(const program *p, int index, const MPI_Status *status)
{
    const message *m = &p->messages[index];
    const int source = rank_in(p, m->comm, p->operations[SEND_OF(index)].rank);
    CHECK(status->MPI_SOURCE == source && status->MPI_TAG == m->tag,
          "the status has source %d and tag %d, not %d and %d", status->MPI_SOURCE, status->MPI_TAG,
          source, m->tag);
}

static void check_count(const shape *s, int elements, const MPI_Status *status)
{
    const int per_item = s->blocks * s->block;
    const int items = elements % per_item ? MPI_UNDEFINED : elements / per_item;
    int got_items = -1, got_elements = -1;
    MPI_Datatype type = shape_type(s);
    MPI_Get_count(status, type, &got_items);
    MPI_Get_elements(status, type, &got_elements);
    shape_free_type(s, type);
    CHECK(got_items == items && got_elements == elements,
          "the status has %d items and %d elements, not %d and %d", got_items, got_elements, items,
          elements);
}

void check_probe(const program *p, int index, const MPI_Status *status)
{
    const shape *sent = &p->operations[SEND_OF(index)].shape;
    check_envelope(p, index, status);
    check_count(sent, shape_elements(sent), status);
}

void check_receive(const program *p, int pass, int id, int index, const result *got)
{
    const operation *op = &p->operations[id];
    const bool truncated = is_truncated(p, MESSAGE_OF(id));
    int class = MPI_SUCCESS, cancelled = 0;
    MPI_Error_class(got->error, &class);
    CHECK(class == (truncated ? MPI_ERR_TRUNCATE : MPI_SUCCESS), "the receive gave class %d",
          class);
    check_bytes(p, pass, id, index, got->buffer);
    /* MPICH leaves the status of MPI_Isendrecv empty. */
    if (!got->has_status || (op->partner != NONE && op->form != FORM_BLOCKING && mpi_is("MPICH")))
        return;
    check_envelope(p, index, &got->status);
    if (truncated)
        return;
    check_count(&op->shape, shape_elements(&p->operations[SEND_OF(index)].shape), &got->status);
    MPI_Test_cancelled(&got->status, &cancelled);
    CHECK(!cancelled, "the receive seems cancelled");
}

static buffer_use use_of(const program *p, int id)
{
    const operation *op = &p->operations[id];
    const bool any_source = IS_RECEIVE(id) && p->messages[MESSAGE_OF(id)].any_source;
    return (buffer_use){.capacity = shape_bytes(&op->shape),
                        .gaps = shape_has_gaps(&op->shape),
                        .persistent = op->form == FORM_PERSISTENT,
                        .replaces = op->replaces,
                        .may_involve_own_host = any_source || op->partner != NONE,
                        .may_be_busy = test_option("threads", NULL) != NULL};
}

/* Adds the routes of one operation. Returns false if gpmpi may or may not count it. */
static bool add_routes(const program *p, int id, int index, bool cold, route_list *list)
{
    const operation *op = &p->operations[id], *send = &p->operations[SEND_OF(index)],
                    *receive = IS_RECEIVE(id) ? op : &p->operations[RECEIVE_OF(index)];
    if (!mem_is_device(op->kind))
        return true;
    if (op->freed || bytes_of(p, index) == 0 || is_truncated(p, MESSAGE_OF(id)))
        return false;
    const message_facts facts = {
        .from = send->rank,
        .to = receive->rank,
        .source = send->kind,
        .target = p->racing && !IS_RECEIVE(id) ? MEM_POOL : receive->kind, /* it may be any kind */
        .bytes = bytes_of(p, index),
        .buffered = PERHAPS,
        .is_new = PERHAPS,
        .cold = cold ? PERHAPS : NEVER,
        .target_is_unknown = p->racing && !IS_RECEIVE(id),
        .send = use_of(p, SEND_OF(index)),
        .receive = use_of(p, IS_RECEIVE(id) ? id : RECEIVE_OF(index))};
    routes_add(list, (IS_RECEIVE(id) ? receiver_routes(facts) : sender_routes(facts)).text);
    return true;
}

void check_route(const program *p, int id, int index, const result *got, bool cold,
                 count_bounds *bounds)
{
    const int partner = p->operations[id].partner;
    route_list allowed = {""};
    bool known = add_routes(p, id, index, cold, &allowed);
    if (partner != NONE)
        known &= add_routes(p, partner, MESSAGE_OF(partner), cold, &allowed);
    bounds->most += !known || *allowed.text;
    if (!known || !*allowed.text)
        return;
    bounds->least_direct += !strstr(allowed.text, "staged") && !strstr(allowed.text, "native");
    bounds->least_staged += !strstr(allowed.text, "direct");
    if (*got->route)
        expect_route_among(route_of_request(got->posted, got->route, allowed.text), allowed.text);
}
