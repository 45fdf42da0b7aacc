/* Random reads and writes against a model of the file. A draw chooses the routine, the view, and
 * each rank's length, datatype and kind of memory. Every rank draws for all, from the same seed.
 * Some cases add a fault, which must be absorbed or reported. */
#include "../oracle/oracle.h"
#include "files.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../emu/emu.h"

enum {
    MOST_RANKS = 8
};

/* What a datatype is made of. Its `size` bytes of data come first in its `extent`. */
typedef struct unit {
    MPI_Datatype handle;
    size_t size, extent;
} unit;

typedef enum arrangement {
    IN_A_ROW,
    STRIDED,  /* one element of a vector type */
    SHUFFLED, /* two elements of an indexed type */
    ARRANGEMENTS
} arrangement;

typedef struct part {
    mem_kind kind;
    arrangement arrangement;
    size_t first, etypes; /* where it starts in the rank's view, and its length */
} part;

typedef enum fault {
    NO_FAULT,
    ONE_DRIVER_CALL,  /* on every rank */
    ALL_DRIVER_CALLS, /* on one rank, from some call on */
    FULL_DISK         /* on one rank, from some byte of its data on */
} fault;

typedef struct draw {
    io_call call;
    unit unit;
    size_t etype_size, units_per_etype; /* the latter is 0 if the etype is a byte */
    bool external, atomic, cut;
    /* The view has blocks of `block` etypes, `period` etypes apart. If the ranks are interleaved,
     * each has a view of its own. */
    size_t displacement, block, period;
    bool interleaved;
    part parts[MOST_RANKS];
    size_t file_bytes;
    fault fault;
    int faulty_rank, fault_at; /* `fault_at` picks the call or the byte */
    bool struck, failed;       /* on this rank, the fault was reached; the call gave an error */
} draw;

static MPI_Datatype mixed; /* a double and an int; ROMIO cannot take MPI_DOUBLE_INT */

static size_t bytes_of(const draw *d, int rank)
{
    return d->parts[rank].etypes * d->etype_size;
}

static size_t view_start(const draw *d, int rank)
{
    return d->displacement + (d->interleaved ? (size_t)rank * d->block * d->etype_size : 0);
}

/* Where a byte of a rank's packed data lies in the file. external32 is big-endian. */
static size_t place_in_file(const draw *d, int rank, size_t byte)
{
    const size_t within = byte % d->unit.size;
    if (d->external && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
        byte += d->unit.size - 1 - 2 * within;
    const size_t etype = d->parts[rank].first + byte / d->etype_size;
    return view_start(d, rank) + (etype / d->block * d->period + etype % d->block) * d->etype_size +
           byte % d->etype_size;
}

static void draw_view(draw *d, rng *r)
{
    const unit units[] = {{MPI_CHAR, 1, 1}, {MPI_INT, 4, 4}, {MPI_DOUBLE, 8, 8}, {mixed, 12, 16}};
    const io_routine *routine = d->call.routine;
    d->unit = units[rng_below(r, COUNT_OF(units))];
    d->units_per_etype = d->unit.handle == mixed ? 0 : (size_t[]){0, 1, 1, 3}[rng_below(r, 4)];
    d->etype_size = d->units_per_etype ? d->units_per_etype * d->unit.size : 1;
    /* ROMIO converts nothing in its nonblocking calls, or in a split ordered read. */
    d->external = rng_percent(r, 25) && d->units_per_etype == 1 &&
                  routine->form != IO_NONBLOCKING && routine->position != AT_SHARED_POINTER;
    d->atomic = rng_percent(r, 10);
    d->displacement = (size_t)rng_below(r, 100);
    d->block = (size_t)rng_between(r, 1, 60) * (d->units_per_etype ? 1 : d->unit.size);
    d->interleaved = rng_percent(r, 50) && routine->position != AT_SHARED_POINTER;
    d->period = d->block * (size_t)((d->interleaved ? test_size : 1) + rng_percent(r, 30));
}

/* Lengths are 0, small, within an etype of some whole pieces, or anything up to five pieces. */
static size_t draw_etypes(const draw *d, rng *r)
{
    const size_t step = d->units_per_etype ? 1 : d->unit.size; /* etypes that hold whole units */
    const int piece = (int)(io_piece_bytes() / d->etype_size / step);
    const int lengths[] = {0, rng_between(r, 1, 9),
                           rng_between(r, 1, 3) * piece + rng_between(r, -1, 1),
                           rng_below(r, 5 * piece), rng_below(r, 5 * piece)};
    return (size_t)lengths[rng_below(r, COUNT_OF(lengths))] * step;
}

/* Whether the MPI library gets the rank's own buffer and datatype. */
static bool is_on_host(const part *p)
{
    return p->etypes > 0 && (test_plain || !mem_is_device(p->kind));
}

/* Intel MPI aborts a nonblocking collective write in atomic mode if ranks exchange data in it. A
 * rank with device memory has written its data beforehand. */
static bool breaks_in_atomic_mode(const draw *d)
{
    const io_routine *routine = d->call.routine;
    int on_host = 0;
    for (int rank = 0; rank < test_size; rank++)
        on_host += is_on_host(&d->parts[rank]);
    return mpi_is(INTEL_MPI) && d->call.writes && routine->collective &&
           routine->form == IO_NONBLOCKING && d->interleaved && on_host > 1;
}

/* Intel MPI aborts a nonblocking read of contiguous data if the file ends within an element. */
static bool breaks_within_unit(const draw *d)
{
    bool any_on_host = false;
    for (int rank = 0; rank < test_size; rank++)
        any_on_host |= is_on_host(&d->parts[rank]);
    return mpi_is(INTEL_MPI) && d->call.routine->form == IO_NONBLOCKING && d->period == d->block &&
           d->unit.handle != mixed && any_on_host;
}

static draw make_draw(rng *r, bool writes, fault fault)
{
    draw d = {.call = {&io_routines[rng_below(r, IO_ROUTINES)], writes, rng_percent(r, 30)}};
    draw_view(&d, r);
    size_t next = (size_t)rng_below(r, 20);
    for (int rank = 0; rank < test_size; rank++) {
        part *p = &d.parts[rank];
        p->kind = rng_percent(r, 50) ? MEM_DEVICE : (mem_kind)rng_below(r, MEM_KINDS);
        /* ROMIO converts only contiguous host memory rightly. */
        p->arrangement = (arrangement)rng_below(r, ARRANGEMENTS);
        if (d.external && (test_plain || !mem_is_device(p->kind)))
            p->arrangement = IN_A_ROW;
        p->etypes = draw_etypes(&d, r);
        /* Intel MPI fails on a count of 0 if both the datatype and the view have holes. */
        if (p->etypes == 0 && d.unit.handle == mixed && d.period > d.block && mpi_is(INTEL_MPI))
            p->etypes = d.unit.size;
        p->first = d.interleaved ? (size_t)rng_below(r, 20) : next;
        next = p->first + p->etypes;
        const size_t end = view_start(&d, rank) + (next / d.block + 1) * d.period * d.etype_size;
        d.file_bytes = end > d.file_bytes ? end : d.file_bytes;
    }
    d.atomic &= !breaks_in_atomic_mode(&d);
    d.cut = !writes && !d.external && rng_percent(r, 30);
    /* OMPIO's collective and nonblocking reads may hang past the end of the file. */
    d.cut &= !mpi_is("Open MPI") ||
             (!d.call.routine->collective && d.call.routine->form != IO_NONBLOCKING);
    if (d.cut)
        d.file_bytes = (size_t)rng_below(r, (int)d.file_bytes);
    if (d.cut && breaks_within_unit(&d)) /* the file ends after a whole unit instead */
        d.file_bytes += place_in_file(&d, 0, 0) % d.unit.size - d.file_bytes % d.unit.size;
    d.fault = fault;
    d.faulty_rank = rng_below(r, test_size);
    d.fault_at = rng_below(r, 1 << 30);
    return d;
}

static void set_view(const draw *d)
{
    MPI_Datatype etype = d->units_per_etype ? d->unit.handle : MPI_BYTE, block, filetype;
    if (d->units_per_etype > 1) {
        MPI_Type_contiguous((int)d->units_per_etype, d->unit.handle, &etype);
        MPI_Type_commit(&etype);
    }
    /* In half the views the filetype starts with a hole, as a subarray does. */
    const size_t hole = d->displacement % 2 ? view_start(d, test_rank) - d->displacement : 0;
    MPI_Type_create_hindexed_block(1, (int)d->block, &(MPI_Aint){(MPI_Aint)hole}, etype, &block);
    MPI_Type_create_resized(block, 0, (MPI_Aint)(d->period * d->etype_size), &filetype);
    MPI_Type_commit(&filetype);
    CHECK(MPI_File_set_view(d->call.file, (MPI_Offset)(view_start(d, test_rank) - hole), etype,
                            d->period == d->block ? etype : filetype,
                            d->external ? "external32" : "native", MPI_INFO_NULL) == MPI_SUCCESS,
          "the view was refused");
    MPI_Type_free(&filetype);
    MPI_Type_free(&block);
    if (d->units_per_etype > 1)
        MPI_Type_free(&etype);
    MPI_File_set_atomicity(d->call.file, d->atomic);
}

/* Sets the call's count and type. Returns where each unit lies in the buffer, counted in extents.
 * The buffer has room for twice as many. */
static int *arrange(draw *d, rng *r)
{
    const int units = (int)(bytes_of(d, test_rank) / d->unit.size);
    const arrangement how = units > 0 ? d->parts[test_rank].arrangement : IN_A_ROW;
    int *places = test_alloc(((size_t)units + 1) * sizeof(int));
    for (int i = 0; i < units; i++)
        places[i] = how == STRIDED ? 2 * i : i;
    d->call.count = how == IN_A_ROW ? units : how == SHUFFLED && units % 2 == 0 ? 2 : 1;
    d->call.type = d->unit.handle;
    if (how == STRIDED)
        MPI_Type_vector(units, 1, 2, d->unit.handle, &d->call.type);
    if (how == SHUFFLED) {
        const int each = units / d->call.count;
        rng_shuffle(r, places, each);
        for (int i = each; i < units; i++)
            places[i] = places[i - each] + each;
        MPI_Type_create_indexed_block(each, 1, places, d->unit.handle, &d->call.type);
    }
    if (how != IN_A_ROW)
        MPI_Type_commit(&d->call.type);
    return places;
}

static size_t place_in_buffer(const draw *d, const int *places, size_t byte)
{
    return (size_t)places[byte / d->unit.size] * d->unit.extent + byte % d->unit.size;
}

static uint8_t written_byte(uint64_t seed, int rank, size_t byte)
{
    return (uint8_t)rng_mix(seed + (uint64_t)rank, byte);
}

static void expect_file_route(const draw *d, uint64_t staged_before)
{
    const io_routine *routine = d->call.routine;
    const bool staged = mem_is_device(d->parts[test_rank].kind) && bytes_of(d, test_rank) > 0;
    const bool whole =
        d->atomic || (routine->position == AT_SHARED_POINTER && !routine->collective);
    if (test_plain)
        return;
    CHECK(test_call_count(GPMPI_BACKEND_STAGED) - staged_before == staged, "wrong count of calls");
    if (staged)
        expect_route(whole && bytes_of(d, test_rank) > io_piece_bytes() ? "staged/file-whole"
                                                                        : "staged/file");
}

/* In a collective call another rank may write this one's data, and libraries hang or carry on if
 * that fails. ROMIO leaves each rank its own if the view has no holes. If it has, ROMIO keeps its
 * lock on the file after a failure, and other ranks wait for that. Intel MPI may then report no
 * failure at all. */
static bool can_fill_disk(const draw *d)
{
    if (!mem_is_device(d->parts[test_rank].kind))
        return false;
    if (test_on_open_mpi())
        return !d->call.routine->collective;
    return (test_size == 1 && !mpi_is(INTEL_MPI)) || d->period == d->block;
}

/* Makes the call, during which the program frees its datatype. Returns the first error. */
static int start_and_complete(draw *d)
{
    io_call *call = &d->call;
    const bool frees = call->type != d->unit.handle;
    const bool early = frees && !test_plain && mem_is_device(d->parts[test_rank].kind);
    const int started = io_start(call);
    if (early)
        MPI_Type_free(&call->type);
    const int completed = io_complete(call);
    if (frees && !early)
        MPI_Type_free(&call->type);
    return started != MPI_SUCCESS ? started : completed;
}

static int call_on_full_disk(draw *d)
{
    const size_t bytes = bytes_of(d, test_rank);
    if (test_rank != d->faulty_rank || bytes == 0 || !can_fill_disk(d))
        return start_and_complete(d);
    const size_t place = place_in_file(d, test_rank, (size_t)d->fault_at % bytes);
    /* The limit also holds for the file that has the shared file pointer, and Intel MPI aborts if
     * that may not grow to 4 KiB. */
    if (mpi_is(INTEL_MPI) && d->call.routine->position == AT_SHARED_POINTER && place < 4 * KIB)
        return start_and_complete(d);
    d->struck = true;
    io_fill_disk_at(place);
    const int code = start_and_complete(d);
    io_free_disk();
    return code;
}

static int call_with_failing_driver(draw *d)
{
    __typeof__(emu_fail_set) *fail = dlsym(RTLD_DEFAULT, "emu_fail_set");
    __typeof__(emu_failures_injected) *injected = dlsym(RTLD_DEFAULT, "emu_failures_injected");
    const long before = injected();
    const bool lasts = d->fault == ALL_DRIVER_CALLS;
    char failure[32];
    (void)snprintf(failure, sizeof failure, "any:%d%s", 1 + d->fault_at % 12, lasts ? "+" : "");
    fail(!lasts || test_rank == d->faulty_rank ? failure : NULL);
    const int code = start_and_complete(d);
    fail(NULL);
    d->struck = injected() > before;
    return code;
}

/* A lasting fault of the driver may start after the last call that matters. A call that gives no
 * error must have the right result. */
static void call_with_fault(draw *d)
{
    const uint64_t before = test_call_count(GPMPI_BACKEND_STAGED);
    const int code = d->fault == NO_FAULT    ? start_and_complete(d)
                     : d->fault == FULL_DISK ? call_on_full_disk(d)
                                             : call_with_failing_driver(d);
    d->failed = code != MPI_SUCCESS;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, text, &(int){0});
    CHECK(!d->failed || (d->struck && d->fault != ONE_DRIVER_CALL), "the call failed: %s", text);
    CHECK(d->failed || !d->struck || d->fault != FULL_DISK, "a full disk gave no error");
    expect_file_route(d, before);
}

/* The ranks take turns at independent calls on the shared pointer, so that their order is known. */
static void make_call(draw *d)
{
    io_call *call = &d->call;
    const io_position position = call->routine->position;
    const bool in_turn = position == AT_SHARED_POINTER && !call->routine->collective;
    call->offset = (MPI_Offset)d->parts[test_rank].first;
    if (position == AT_OWN_POINTER)
        MPI_File_seek(call->file, call->offset, MPI_SEEK_SET);
    if (position == AT_SHARED_POINTER)
        MPI_File_seek_shared(call->file, (MPI_Offset)d->parts[0].first, MPI_SEEK_SET);
    for (int turn = 0; turn < test_size; turn++) {
        if (turn == (in_turn ? test_rank : 0))
            call_with_fault(d);
        test_all(true);
    }
}

static void expect_pointers(const draw *d)
{
    const io_position position = d->call.routine->position;
    const part *mine = &d->parts[test_rank], *last = &d->parts[test_size - 1];
    MPI_Offset own = -1, shared = -1;
    MPI_File_get_position(d->call.file, &own);
    MPI_File_get_position_shared(d->call.file, &shared);
    CHECK((size_t)own == (position == AT_OWN_POINTER ? mine->first + mine->etypes : 0),
          "the individual file pointer is at %lld", (long long)own);
    CHECK((size_t)shared == (position == AT_SHARED_POINTER ? last->first + last->etypes : 0),
          "the shared file pointer is at %lld", (long long)shared);
}

static void describe(const draw *d, uint64_t seed)
{
    const part *p = &d->parts[test_rank];
    test_context("--seed=%llu --draws=1: %s as a %s, %zu bytes of %s in arrangement %d, units of "
                 "%zu, etypes of %zu, blocks of %zu in %zu%s%s%s",
                 (unsigned long long)seed, d->call.routine->name, d->call.writes ? "write" : "read",
                 bytes_of(d, test_rank), mem_name(p->kind), p->arrangement, d->unit.size,
                 d->etype_size, d->block, d->period, d->external ? ", external32" : "",
                 d->atomic ? ", atomic" : "", d->cut ? ", past the end" : "");
}

/* Returns whether the fault has struck on any rank. */
static bool run_draw(uint64_t seed, bool writes, fault fault)
{
    rng r = {rng_mix(seed, writes)};
    draw d = make_draw(&r, writes, fault);
    const size_t bytes = bytes_of(&d, test_rank), room = 2 * bytes / d.unit.size * d.unit.extent;
    uint8_t *model = test_alloc(d.file_bytes + 1), *memory = test_alloc(room + 1);
    describe(&d, seed);
    if (test_option("trace", NULL))
        test_print_context();
    rng_bytes(&r, model, d.file_bytes);
    rng_bytes(&r, memory, room);
    int *places = arrange(&d, &r);
    for (size_t byte = 0; writes && byte < bytes; byte++)
        memory[place_in_buffer(&d, places, byte)] = written_byte(seed, test_rank, byte);
    test_buffer buffer = buffer_new(d.parts[test_rank].kind, room, 8 * (size_t)rng_below(&r, 8));
    buffer_put(&buffer, memory);

    d.call.buffer = buffer.data;
    d.call.file = io_open(model, d.file_bytes, MPI_MODE_RDWR);
    set_view(&d);
    make_call(&d);
    /* After an error, MPI leaves the file and its pointers undefined. */
    const bool defined = test_all(!d.failed);
    const bool placed = defined || d.call.routine->position != AT_SHARED_POINTER;

    size_t moved = 0;
    for (; moved < bytes && place_in_file(&d, test_rank, moved) < d.file_bytes; moved++)
        if (!writes)
            memory[place_in_buffer(&d, places, moved)] = model[place_in_file(&d, test_rank, moved)];
    for (int rank = 0; writes && rank < test_size; rank++)
        for (size_t byte = 0; byte < bytes_of(&d, rank); byte++)
            model[place_in_file(&d, rank, byte)] = written_byte(seed, rank, byte);
    /* On host memory a short read is the library's, and libraries often get it wrong. */
    if (placed && !d.failed && (moved == bytes || (!test_plain && mem_is_device(buffer.kind)))) {
        buffer_expect(&buffer, memory, "the buffer");
        CHECK(bytes == 0 || io_counted(&d.call) == moved, "the status has %zu bytes, expected %zu",
              io_counted(&d.call), moved);
    }
    if (defined && !d.cut)
        expect_pointers(&d);
    io_close(&d.call.file, defined || !writes ? model : NULL, d.file_bytes);
    buffer_free(&buffer);
    free(places);
    free(memory);
    free(model);
    return !test_all(!d.struck);
}

static void run_draws(bool writes, fault fault)
{
    const uint64_t first = test_number("seed", 1), draws = test_number("draws", 100);
    if (test_size > MOST_RANKS)
        test_abort("too many ranks");
    MPI_Datatype members;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8},
                           (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &members);
    MPI_Type_create_resized(members, 0, 16, &mixed);
    MPI_Type_commit(&mixed);
    uint64_t struck = 0;
    for (uint64_t seed = first; seed < first + draws; seed++)
        struck += run_draw(seed, writes, fault);
    CHECK(fault == NO_FAULT || draws < 100 || struck >= draws / 10,
          "the fault struck in only %llu draws", (unsigned long long)struck);
    MPI_Type_free(&mixed);
    MPI_Type_free(&members);
}

static void writes(void)
{
    run_draws(true, NO_FAULT);
}

static void reads(void)
{
    run_draws(false, NO_FAULT);
}

static void run_driver_faults(fault fault)
{
    if (test_plain || !test_on_stand_in()) {
        test_skip("needs gpmpi and the stand-in driver");
        return;
    }
    run_draws(true, fault);
    run_draws(false, fault);
}

static void brief_faults(void)
{
    run_driver_faults(ONE_DRIVER_CALL);
}

static void lasting_faults(void)
{
    run_driver_faults(ALL_DRIVER_CALLS);
}

static void full_disk(void)
{
    run_draws(true, FULL_DISK);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"writes", writes},
                                      {"reads", reads},
                                      {"brief-faults", brief_faults},
                                      {"lasting-faults", lasting_faults},
                                      {"full-disk", full_disk}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
