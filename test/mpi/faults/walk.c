/* Fails each call that gpmpi makes, in turn, on one rank. Every rank that reports success must have
 * the right values, nothing may hang, and the next communicator must work.
 *
 * A case is SOURCE/SCENE/FORM. For each step the victim resets its device and gpmpi's caches, so
 * the calls of a first use are walked too. Rank 0 comes last, and so launches. It needs the
 * stand-in, with EMU_FAIL_CALLER=libgpmpi. */
#include "faults.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MISSES = 2,     /* steps in a row that reach no failure: timing can change the launcher */
    QUERY_STEPS = 6 /* a poll can be repeated without end */
};

typedef enum payload {
    SUM,
    SCATTERED,
    EXCHANGE
} payload;

typedef struct scene {
    const char *name, *backend; /* the route of a second call, if nothing fails */
    payload payload;
    mem_kind kind;
    size_t bytes;
    bool by_default, only_blocking;
    bool has_trial; /* a process tries a route once, so each step needs a job of its own, with
                       --only */
} scene;

static const scene scenes[] = {
    {"default", "direct", SUM, MEM_DEVICE, 1200, .by_default = true},
    {"mapped", "direct", EXCHANGE, MEM_DEVICE, 1200, .by_default = false},
    {"mapped-table", "direct", SCATTERED, MEM_DEVICE, 1200, .by_default = false},
    {"mapped-chunks", "direct", SUM, MEM_SHAREABLE_VMM, 1200, .only_blocking = true},
    {"mapped-pool", "direct", SUM, MEM_SHAREABLE_POOL, 1200, .only_blocking = true},
    {"bounce", "direct", SUM, MEM_POOL, 1200, .by_default = false},
    {"bounce-table", "direct", SCATTERED, MEM_POOL, 1200, .by_default = false},
    {"staged", "staged", EXCHANGE, MEM_DEVICE, 1200, .by_default = false},
    {"staged-table", "staged", SCATTERED, MEM_DEVICE, 1200, .by_default = false},
    {"chunks", "staged", SUM, MEM_DEVICE, 8 * MIB + 1200, .only_blocking = true},
    {"nccl-sum", "nccl", SUM, MEM_DEVICE, 1200, .only_blocking = true},
    {"nccl-exchange", "nccl", EXCHANGE, MEM_POOL, 1200, .only_blocking = true},
    {"nccl-table", "nccl", SCATTERED, MEM_DEVICE, 1200, .only_blocking = true},
    {"trial-direct", "direct", SUM, MEM_DEVICE, 256 * KIB, .only_blocking = true,
     .has_trial = true},
    {"trial-nccl", "nccl", SUM, MEM_DEVICE, 1200, .only_blocking = true, .has_trial = true},
    {"trial-native", "native", SUM, MEM_DEVICE, 256 * KIB, .only_blocking = true,
     .has_trial = true}};

static const scene *now;
static call_form form;

/* ---- One call ---- */

static bool expect_exchange(const test_buffer *recv, int32_t salt)
{
    const int each = (int)(recv->size / sizeof(int32_t)) / test_size;
    int32_t *values = test_alloc(recv->size);
    for (int i = 0; i < each * test_size; i++)
        values[i] = i / each + 1 + salt + test_rank * each + i % each;
    const bool right = buffer_expect(recv, values, "the exchange");
    free(values);
    return right;
}

static call describe(MPI_Comm comm, const test_buffer *send, const test_buffer *recv,
                     MPI_Datatype scattered, int *lists)
{
    call what = sum_of(comm, form, send, recv);
    for (int rank = 0; rank < test_size; rank++) {
        lists[rank] = what.count / test_size;
        lists[test_size + rank] = rank * lists[rank];
    }
    if (now->payload == EXCHANGE) {
        what.coll = ALLTOALLV;
        what.send_counts = what.recv_counts = lists;
        what.displs = lists + test_size;
    } else if (now->payload == SCATTERED) {
        what.coll = BCAST;
        what.count = 1;
        what.type = scattered;
    }
    return what;
}

/* Returns whether it succeeded on this rank. */
static bool attempt(const call *what, const test_buffer *send, const test_buffer *recv,
                    int32_t salt)
{
    int class = MPI_SUCCESS;
    put_addends(send, salt);
    put_scattered(recv, salt);
    meet();
    sleep_ms(test_rank == 0 ? 0.3 : 0);
    const int code = call_run(what);
    MPI_Error_class(code, &class);
    expect_class(code, class);
    if (code != MPI_SUCCESS) {
        CHECK(class == MPI_ERR_OTHER || class == MPI_ERR_NO_MEM, "the error has class %d", class);
        return false;
    }
    if (now->payload == SCATTERED)
        return expect_scattered(recv, salt);
    return now->payload == SUM ? expect_sum(recv, salt) : expect_exchange(recv, salt);
}

static MPI_Comm new_comm(MPI_Comm parent)
{
    MPI_Comm comm;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "gpmpi_backend", now->by_default ? "auto" : now->backend);
    if (MPI_Comm_dup_with_info(parent, info, &comm) != MPI_SUCCESS)
        test_abort("MPI_Comm_dup_with_info failed");
    MPI_Info_free(&info);
    return comm;
}

/* ---- One step ---- */

typedef struct fault {
    const char *function; /* for EMU_FAIL, or NULL for the C library */
    long nth;
    bool onwards;
} fault;

typedef struct outcome {
    bool injected, succeeded; /* on any rank, and on all */
} outcome;

static void arm(const fault *what)
{
    char text[80] = "";
    void (*fail_set)(const char *);
    void *symbol = dlsym(RTLD_DEFAULT, "emu_fail_set");
    if (!symbol)
        test_abort("the walk needs the stand-in driver");
    memcpy(&fail_set, &symbol, sizeof symbol);
    if (what && what->function)
        snprintf(text, sizeof text, "%s:%ld%s", what->function, what->nth,
                 what->onwards ? "+" : "");
    fail_set(text);
    fail_libc_call(what && !what->function ? what->nth : 0);
}

static MPI_Comm noting;

static outcome step(int victim, fault what)
{
    const long before = stand_in_count("emu_failures_injected");
    test_context("%s call %ld%s failing on rank %d", what.function ? what.function : "C library",
                 what.nth, what.onwards ? " onwards" : "", victim);
    if (test_rank == victim) {
        test_release_caches();
        reset_gpu();
    }
    test_buffer send = buffer_new(now->kind, now->bytes, 0),
                recv = buffer_new(now->kind, now->bytes, 0);
    MPI_Datatype scattered =
        new_scattered_type(now->payload == SCATTERED ? (int)now->bytes / 4 : 2);
    int *lists = test_alloc(2 * (size_t)test_size * sizeof *lists);

    arm(test_rank == victim ? &what : NULL);
    call each = describe(new_comm(noting), &send, &recv, scattered, lists);
    bool succeeded = attempt(&each, &send, &recv, 1);
    if (now->bytes < MIB)
        succeeded &= attempt(&each, &send, &recv, 2);
    MPI_Comm_free(&each.comm);
    arm(NULL);
    const bool injected = what.function ? stand_in_count("emu_failures_injected") > before
                                        : test_rank == victim && failed_libc_call();
    const outcome result = {!test_all(!injected), test_all(succeeded)};
    CHECK(result.injected || result.succeeded, "a call failed by itself");
    char route[32];
    snprintf(route, sizeof route, "%s/%s", now->backend,
             now->by_default ? "shared-gpu" : "setting");
    if (!result.injected)
        expect_route(route);

    if (!result.succeeded) {
        each.comm = new_comm(noting);
        CHECK(attempt(&each, &send, &recv, 3), "the next communicator does not work");
        MPI_Comm_free(&each.comm);
    }
    MPI_Type_free(&scattered);
    free(lists);
    buffer_free(&send);
    buffer_free(&recv);
    return result;
}

/* ---- Walks ---- */

static long absorbed, reported;

/* A process does not try NCCL again once it has failed to start, so another job must go on. */
static bool nccl_is_given_up(long nth)
{
    if (test_all(!route_is(test_route(), "staged/no-nccl|direct/no-nccl")))
        return false;
    if (test_rank == 0)
        printf("NCCL is given up; go on with --from=%ld\n", nth + 1);
    return true;
}

static void walk_on(int victim, const char *function, long most)
{
    int misses = 0;
    const long only = (long)test_number("only", 0);
    most = only ? only : most;
    for (long nth = only ? only : (long)test_number("from", 1); nth <= most && misses < MISSES;
         nth++) {
        const outcome result = step(victim, (fault){function, nth, false});
        misses = result.injected ? 0 : misses + 1;
        *(result.succeeded ? &absorbed : &reported) += result.injected;
        if (result.injected && nccl_is_given_up(nth))
            return;
    }
}

static void walk(const char *function, long most)
{
    for (int victim = 0; victim < test_size; victim++) {
        const char digit[] = {(char)('0' + victim), '\0'};
        if (test_lists("victims", digit))
            walk_on(victim, function, most);
    }
}

static void walk_driver(void)
{
    walk("any", INT32_MAX);
}

static void walk_libc(void)
{
    walk(NULL, INT32_MAX);
}

/* What `any` leaves out. */
static void walk_queries(void)
{
    static const char *const functions[] = {"cuPointerGetAttributes",
                                            "cuCtxGetCurrent",
                                            "cuCtxGetId",
                                            "cuCtxGetDevice",
                                            "cuCtxPushCurrent",
                                            "cuCtxPopCurrent",
                                            "cuCtxGetStreamPriorityRange",
                                            "cuDeviceGetUuid",
                                            "cuDeviceGetAttribute",
                                            "cuDeviceGetPCIBusId",
                                            "cuThreadExchangeStreamCaptureMode",
                                            "cuStreamIsCapturing",
                                            "cuStreamQuery",
                                            "cuEventQuery",
                                            "cuIpcCloseMemHandle"};
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        walk(functions[i], QUERY_STEPS);
}

/* A full GPU, or a container without IPC: no call may fail for these. */
static void do_without(void)
{
    static const char *const functions[] = {"cuMemAlloc",         "cuIpcGetMemHandle",
                                            "cuIpcOpenMemHandle", "cuModuleLoadData",
                                            "cuEventCreate",      "cuMemHostRegister"};
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        for (int victim = 0; victim < test_size; victim++) {
            const outcome result = step(victim, (fault){functions[i], 1, true});
            /* NCCL's work is queued by the time that an event is needed, so that is an error. */
            const bool too_late =
                strcmp(now->backend, "nccl") == 0 && strcmp(functions[i], "cuEventCreate") == 0;
            CHECK(result.succeeded || too_late, "there was no other route");
            *(result.succeeded ? &absorbed : &reported) += result.injected;
        }
    }
}

static void (*source)(void);

static void run_case(void)
{
    if (!have_form(form))
        return;
    absorbed = reported = 0;
    source();
    CHECK(absorbed + reported > 0 || test_option("from", NULL) || now->has_trial,
          "no failure was injected");
    if (test_rank == 0)
        printf("%ld failures were absorbed, and %ld became MPI errors\n", absorbed, reported);
}

int main(int argc, char **argv)
{
    static const test_case sources[] = {{"driver", walk_driver},
                                        {"libc", walk_libc},
                                        {"queries", walk_queries},
                                        {"without", do_without}};
    test_start(argc, argv, 0);
    noting = new_noting_comm();
    const bool many_gpus = test_placement_of(MPI_COMM_WORLD).gpus > 1;
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        for (now = scenes; now < scenes + COUNT_OF(scenes); now++) {
            if (now->has_trial != (test_option("only", NULL) != NULL) ||
                (!now->has_trial && (strcmp(now->backend, "nccl") == 0) != many_gpus))
                continue;
            for (form = 0; form < (now->only_blocking ? 1 : FORMS); form++) {
                char name[80];
                snprintf(name, sizeof name, "%s/%s/%s", sources[i].name, now->name,
                         form_name(form));
                source = sources[i].run;
                test_run(name, run_case);
            }
        }
    }
    MPI_Comm_free(&noting);
    return test_finish();
}
