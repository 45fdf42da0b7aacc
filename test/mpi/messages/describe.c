/* Puts a drawn program into words. */
#include "program.h"

#include <stdio.h>

void describe_operation(const program *p, int id, char *text, size_t size)
{
    static const char *const modes[] = {"standard", "buffered", "synchronous", "ready"};
    static const char *const comms[] = {"main", "other", "self"};
    static const char *const shapes[] = {"plain", "contiguous", "vector", "indexed"};
    const message *m = &p->messages[MESSAGE_OF(id)];
    const operation *op = &p->operations[id], *send = &p->operations[id & ~1],
                    *receive = &p->operations[id | 1];
    const shape *s = &op->shape;
    snprintf(
        text, size,
        "%s %s of %s message %d (%d %s to %d %s, comm %s, tag %d, %zu bytes into %zu; %d %s of "
        "%d x %d x %d bytes)%s%s%s%s%s%s",
        form_name(op->form), IS_RECEIVE(id) ? "receive" : "send", modes[m->mode], MESSAGE_OF(id),
        send->rank, mem_name(send->kind), receive->rank, mem_name(receive->kind), comms[m->comm],
        m->tag, shape_bytes(&send->shape), shape_bytes(&receive->shape), s->count, shapes[s->kind],
        s->blocks, s->block, s->unit, IS_RECEIVE(id) && m->any_source ? ", any source" : "",
        IS_RECEIVE(id) && m->any_tag ? ", any tag" : "",
        op->partner == NONE ? ""
        : op->replaces      ? ", in Sendrecv_replace"
                            : ", in Sendrecv",
        op->matched_probe ? ", after a matched probe" : "", op->freed ? ", freed" : "",
        op->early ? ", made before CUDA started" : "");
}

void print_steps(const program *p)
{
    static const char *const kinds[STEP_KINDS] = {
        "post",     "probe",      "matched probe",
        "complete", "barrier",    "free the other comm",
        "sleep",    "start CUDA", "post a receive to cancel",
        "cancel it"};
    printf("passes: %d%s\n", p->passes, p->racing ? "; senders race" : "");
    for (int rank = 0; rank < test_size; rank++) {
        for (int i = 0; i < p->ranks[rank].length; i++) {
            const step *s = &p->ranks[rank].steps[i];
            printf("rank %d, step %d: %s\n", rank, i, kinds[s->kind]);
            for (uint64_t left = s->set; left; left &= left - 1) {
                char text[400];
                describe_operation(p, __builtin_ctzll(left), text, sizeof text);
                printf("    %s\n", text);
            }
        }
    }
    fflush(stdout);
}
