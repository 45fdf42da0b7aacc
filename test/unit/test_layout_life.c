/* The cache, the limits, failed allocations and threads. */
#include "test_layout.h"

#include <pthread.h>

static MPI_Datatype irregular(void)
{
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_create_struct(3, (int[]){1, 3, 2}, (MPI_Aint[]){0, 12, 32},
                           (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR, MPI_SHORT_INT}, &type);
    return type;
}

/* Every error handler but that of `self` is fatal here. */
START_TEST(uncommitted_types_are_refused_quietly)
{
    gpmpi_layout *layout = NULL;
    MPI_Datatype inner = irregular();
    MPI_Datatype outer = MPI_DATATYPE_NULL;
    ck_assert_int_eq(gpmpi_layout_get(MPI_DATATYPE_NULL, &layout), GPMPI_ERR_INVALID);
    ck_assert_int_eq(gpmpi_layout_get(inner, &layout), GPMPI_ERR_INVALID);
    MPI_Type_contiguous(2, inner, &outer);
    layout_of(&outer);
    ck_assert_int_eq(gpmpi_layout_get(inner, &layout), GPMPI_ERR_INVALID);
    ck_assert_uint_eq(layout_of(&inner)->size, 23);
    MPI_Type_free(&inner);
    MPI_Type_free(&outer);
}
END_TEST

START_TEST(layouts_follow_their_handles)
{
    enum {
        TYPES = 300
    };
    MPI_Datatype types[TYPES];
    for (int round = 1; round <= 3; round++) {
        for (int i = 0; i < TYPES; i++) {
            MPI_Type_contiguous(round * TYPES + i, MPI_CHAR, &types[i]);
            ck_assert_ptr_null(gpmpi_layout_predefined(types[i]));
            ck_assert_uint_eq(layout_of(&types[i])->size, (unsigned)(round * TYPES + i));
        }
        failing_allocation = 1;
        for (int i = 0; i < TYPES; i++) {
            gpmpi_layout *layout = NULL;
            failing_allocation += gpmpi_layout_get(types[i], &layout) != GPMPI_OK;
            MPI_Type_free(&types[i]);
        }
        long untouched = failing_allocation;
        failing_allocation = 0;
        ck_assert_int_eq(untouched, 1);
    }
}
END_TEST

START_TEST(a_held_layout_outlives_its_type)
{
    MPI_Datatype type = irregular();
    MPI_Datatype packed_type = MPI_DATATYPE_NULL;
    gpmpi_layout *layout = layout_of(&type);
    ck_assert_int_eq(gpmpi_layout_packed_type(layout, type, &packed_type), GPMPI_OK);
    layout->tables = (struct gpmpi_table *)layout;
    long tables = freed_tables;
    gpmpi_layout_hold(layout);
    MPI_Type_free(&type);

    int size = 0;
    MPI_Type_size(packed_type, &size);
    ck_assert(size == 23 && layout->size == 23 && freed_tables == tables);
    gpmpi_layout_release(layout);
    ck_assert_int_eq(freed_tables, tables + 1);
}
END_TEST

START_TEST(a_type_may_die_inside_mpi)
{
    char from[64] = {0};
    char to[64];
    MPI_Datatype type = irregular();
    gpmpi_layout *layout = layout_of(&type);
    check_packed_type(type);
    layout->tables = (struct gpmpi_table *)layout;
    long tables = freed_tables;
    long types = freed_types;

    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(to, 1, type, 0, 0, self, &request);
    MPI_Type_free(&type);
    MPI_Send(from, 23, MPI_BYTE, 0, 0, self);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    ck_assert_int_eq(freed_tables, tables + 1);
    ck_assert_int_eq(freed_types, types);
}
END_TEST

START_TEST(finish_frees_everything)
{
    MPI_Datatype type = irregular();
    gpmpi_layout_finish();
    long before = live_allocations;
    gpmpi_layout *layout = NULL;
    MPI_Datatype packed_type = MPI_DATATYPE_NULL;
    MPI_Type_commit(&type);
    bool worked = gpmpi_layout_start(self) == GPMPI_OK &&
                  gpmpi_layout_get(type, &layout) == GPMPI_OK &&
                  gpmpi_layout_packed_type(layout, type, &packed_type) == GPMPI_OK;
    gpmpi_layout_finish();
    long after = live_allocations;
    MPI_Type_free(&type);
    ck_assert_int_eq(gpmpi_layout_start(self), GPMPI_OK);
    ck_assert(worked && after == before);
}
END_TEST

/* No check macro may run in here: check allocates too. */
static gpmpi_status flatten_with_failure(long nth, bool *reached)
{
    MPI_Datatype inner = irregular();
    MPI_Datatype type = MPI_DATATYPE_NULL;
    const int sizes[] = {3, 3, 3, 3, 3, 3};
    const int subsizes[] = {2, 2, 2, 2, 2, 2};
    MPI_Type_create_subarray(6, sizes, subsizes, (int[6]){0}, MPI_ORDER_C, inner, &type);
    MPI_Type_commit(&type);

    gpmpi_layout *layout = NULL;
    MPI_Datatype packed_type = MPI_DATATYPE_NULL;
    failing_allocation = nth;
    gpmpi_status status = gpmpi_layout_start(self);
    if (status == GPMPI_OK)
        status = gpmpi_layout_get(type, &layout);
    if (status == GPMPI_OK)
        status = gpmpi_layout_packed_type(layout, type, &packed_type);
    *reached = failing_allocation == 0;
    failing_allocation = 0;
    MPI_Type_free(&type);
    MPI_Type_free(&inner);
    gpmpi_layout_finish();
    return status;
}

START_TEST(failed_allocations_leak_nothing)
{
    gpmpi_layout_finish();
    int refusals = 0;
    bool reached = true;
    for (long nth = 1; reached; nth++) {
        long before = live_allocations;
        gpmpi_status status = flatten_with_failure(nth, &reached);
        long leaked = live_allocations - before;
        ck_assert_int_eq(leaked, 0);
        ck_assert(status == GPMPI_OK || (reached && status == GPMPI_ERR_MEMORY));
        refusals += status != GPMPI_OK;
    }
    ck_assert_int_gt(refusals, 20);
    ck_assert_int_eq(gpmpi_layout_start(self), GPMPI_OK);
}
END_TEST

/* The second refusal must need no work, and so no memory. */
static void expect_refusal(MPI_Datatype type)
{
    gpmpi_layout *layout = NULL;
    MPI_Type_commit(&type);
    ck_assert_int_eq(gpmpi_layout_get(type, &layout), GPMPI_ERR_LIMIT);
    failing_allocation = 1;
    gpmpi_status again = gpmpi_layout_get(type, &layout);
    failing_allocation = 0;
    ck_assert_int_eq(again, GPMPI_ERR_LIMIT);
    MPI_Type_free(&type);
}

static MPI_Datatype nest(int depth)
{
    MPI_Datatype type = MPI_INT;
    for (int i = 0; i < depth; i++) {
        MPI_Datatype old = type;
        MPI_Type_contiguous(1, old, &type);
        if (i > 0)
            MPI_Type_free(&old);
    }
    return type;
}

START_TEST(depth_is_limited)
{
    MPI_Datatype deepest = nest(GPMPI_LAYOUT_MAX_DEPTH);
    MPI_Datatype deeper = MPI_DATATYPE_NULL;
    ck_assert(layout_of(&deepest)->dense);
    MPI_Type_contiguous(1, deepest, &deeper);
    expect_refusal(deeper);
    MPI_Type_free(&deepest);
    expect_refusal(nest(2 * GPMPI_LAYOUT_MAX_DEPTH));
}
END_TEST

START_TEST(runs_are_limited)
{
    MPI_Datatype members[2] = {MPI_INT, MPI_DATATYPE_NULL};
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_vector(4 * GPMPI_LAYOUT_MAX_RUNS, 1, 2, MPI_CHAR, &members[1]);
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, members, &type);
    expect_refusal(type);
    MPI_Type_free(&members[1]);
}
END_TEST

/* Each level uses the one below twice. */
START_TEST(shared_nesting_is_bounded)
{
#ifdef OPEN_MPI
    const int levels = 40; /* it hides the sharing, so the limit on steps must end the work */
#else
    const int levels = 14; /* MPICH's own commit takes exponential time */
#endif
    MPI_Datatype type = nest(1);
    for (int i = 0; i < levels; i++) {
        MPI_Datatype old[2] = {type, type};
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, (MPI_Aint)4 << i}, old, &type);
        MPI_Type_free(&old[0]);
    }
#ifdef OPEN_MPI
    expect_refusal(type);
#else
    gpmpi_layout *layout = NULL;
    MPI_Type_commit(&type);
    failing_allocation = 20L * levels;
    gpmpi_status status = gpmpi_layout_get(type, &layout);
    failing_allocation = 0;
    ck_assert(status == GPMPI_OK && layout->dense && layout->size == UINT64_C(4) << levels);
    MPI_Type_free(&type);
#endif
}
END_TEST

enum {
    THREADS = 4,
    SHARED_TYPES = 200
};

typedef struct racer {
    const MPI_Datatype *types;
    gpmpi_layout *layouts[SHARED_TYPES];
    MPI_Datatype packed_types[SHARED_TYPES];
    int failures;
} racer;

static void *race(void *context)
{
    racer *r = context;
    for (int i = 0; i < SHARED_TYPES; i++) {
        if (gpmpi_layout_get(r->types[i], &r->layouts[i]) != GPMPI_OK ||
            gpmpi_layout_packed_type(r->layouts[i], r->types[i], &r->packed_types[i]) != GPMPI_OK)
            r->failures++;

        MPI_Datatype own = MPI_DATATYPE_NULL;
        MPI_Datatype packed_type = MPI_DATATYPE_NULL;
        gpmpi_layout *layout = NULL;
        MPI_Type_vector(i + 1, 1, 2, MPI_INT, &own);
        MPI_Type_commit(&own);
        if (gpmpi_layout_get(own, &layout) != GPMPI_OK || layout->size != 4 * (unsigned)(i + 1) ||
            gpmpi_layout_packed_type(layout, own, &packed_type) != GPMPI_OK)
            r->failures++;
        MPI_Type_free(&own);
    }
    return NULL;
}

START_TEST(threads_agree)
{
    static racer racers[THREADS];
    MPI_Datatype types[SHARED_TYPES];
    pthread_t threads[THREADS];
    for (int i = 0; i < SHARED_TYPES; i++) {
        types[i] = irregular();
        MPI_Type_commit(&types[i]);
    }
    for (int t = 0; t < THREADS; t++) {
        racers[t].types = types;
        ck_assert_int_eq(pthread_create(&threads[t], NULL, race, &racers[t]), 0);
    }
    for (int t = 0; t < THREADS; t++)
        pthread_join(threads[t], NULL);
    for (int t = 0; t < THREADS; t++) {
        ck_assert_int_eq(racers[t].failures, 0);
        ck_assert_mem_eq(racers[t].layouts, racers[0].layouts, sizeof racers[0].layouts);
        ck_assert_mem_eq(racers[t].packed_types, racers[0].packed_types,
                         sizeof racers[0].packed_types);
    }
    for (int i = 0; i < SHARED_TYPES; i++)
        MPI_Type_free(&types[i]);
}
END_TEST

TCase *life_cases(void)
{
    TCase *cases = tcase_create("life");
    tcase_add_test(cases, uncommitted_types_are_refused_quietly);
    tcase_add_test(cases, layouts_follow_their_handles);
    tcase_add_test(cases, a_held_layout_outlives_its_type);
    tcase_add_test(cases, a_type_may_die_inside_mpi);
    tcase_add_test(cases, finish_frees_everything);
    tcase_add_test(cases, failed_allocations_leak_nothing);
    tcase_add_test(cases, depth_is_limited);
    tcase_add_test(cases, runs_are_limited);
    tcase_add_test(cases, shared_nesting_is_bounded);
    tcase_add_test(cases, threads_agree);
    return cases;
}
