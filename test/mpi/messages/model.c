/* MPI's rules of matching and progress, applied to a drawn program. */
#include "program.h"

int first_match(const program *p, int index, int from, uint64_t taken)
{
    const message *wanted = &p->messages[index];
    for (int i = 0; i < p->count; i++) {
        if (!(taken & BIT(i)) && p->operations[SEND_OF(i)].rank == from &&
            p->operations[RECEIVE_OF(i)].rank == p->operations[RECEIVE_OF(index)].rank &&
            p->messages[i].comm == wanted->comm &&
            (wanted->any_tag || p->messages[i].tag == wanted->tag))
            return i;
    }
    return NONE;
}

bool is_truncated(const program *p, int index)
{
    return shape_bytes(&p->operations[SEND_OF(index)].shape) >
           shape_bytes(&p->operations[RECEIVE_OF(index)].shape);
}

/* The operations that may be the other end of this one. In a race, that is any for the same
 * receiver. */
static uint64_t other_ends(const program *p, int id)
{
    if (!p->racing)
        return BIT(id ^ 1);
    uint64_t ends = 0;
    for (int i = 0; i < p->count; i++) {
        if (p->operations[RECEIVE_OF(i)].rank == p->operations[id | 1].rank)
            ends |= BIT(IS_RECEIVE(id) ? SEND_OF(i) : RECEIVE_OF(i));
    }
    return ends;
}

/* The operations that must have been posted for the step to return. */
static uint64_t needs_of(const program *p, const step *s)
{
    uint64_t needs = 0;
    for (uint64_t left = s->set; left; left &= left - 1) {
        const int id = __builtin_ctzll(left);
        const bool is_local = !IS_RECEIVE(id) && p->messages[MESSAGE_OF(id)].mode == BUFFERED;
        if (s->kind == STEP_PROBE || s->kind == STEP_MPROBE)
            needs |= other_ends(p, id);
        else if (s->kind == STEP_COMPLETE || p->operations[id].form == FORM_BLOCKING)
            needs |= BIT(id) | (is_local ? 0 : other_ends(p, id));
    }
    return needs;
}

typedef struct simulation {
    uint64_t posted;
    int next[MAX_RANKS];
    bool entered[MAX_RANKS];            /* the rank is inside its next step */
    int reached[MAX_RANKS][STEP_KINDS]; /* how many steps of each kind it has entered */
} simulation;

/* Returns whether the rank entered or left a step. */
static bool advance(const program *p, simulation *sim, int rank)
{
    if (sim->next[rank] == p->ranks[rank].length)
        return false;
    const step *s = &p->ranks[rank].steps[sim->next[rank]];
    if (!sim->entered[rank]) {
        sim->posted |= s->kind == STEP_POST ? s->set : 0;
        sim->reached[rank][s->kind]++;
        return sim->entered[rank] = true;
    }
    if (needs_of(p, s) & ~sim->posted)
        return false;
    const bool collective = s->kind == STEP_BARRIER || s->kind == STEP_FREE_COMM;
    for (int peer = 0; collective && peer < test_size; peer++) {
        if (sim->reached[peer][s->kind] < sim->reached[rank][s->kind])
            return false;
    }
    sim->entered[rank] = false;
    sim->next[rank]++;
    return true;
}

bool program_finishes(const program *p)
{
    simulation sim = {0};
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < test_size; rank++) {
            while (advance(p, &sim, rank))
                moved = true;
        }
    }
    for (int rank = 0; rank < test_size; rank++) {
        if (sim.next[rank] < p->ranks[rank].length)
            return false;
    }
    return true;
}

int position_of(const program *p, int id)
{
    const step *steps = p->ranks[p->operations[id].rank].steps;
    int position = 0;
    while (steps[position].kind != STEP_POST || !(steps[position].set & BIT(id)))
        position++;
    return position;
}

int barriers_before(const program *p, int rank, int position)
{
    int count = 0;
    for (int i = 0; i < position; i++)
        count += p->ranks[rank].steps[i].kind == STEP_BARRIER;
    return count;
}
