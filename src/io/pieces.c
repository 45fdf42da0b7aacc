/* Divides a device buffer into pieces, and copies them to and from the host. */
#include "io/pieces.h"

#include <limits.h>
#include <stdlib.h>

#include "cuda/retry.h"
#include "runtime/real.h"
#include "runtime/wait.h"
#include "util/settings.h"

/* Returns 0 if it overflows. */
static uint64_t least_common_multiple(uint64_t a, uint64_t b)
{
    uint64_t divisor = a, multiple = 0;
    for (uint64_t rest = b; rest > 0;) {
        const uint64_t next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return __builtin_mul_overflow(a / divisor, b, &multiple) ? 0 : multiple;
}

/* Whether offsets in the view follow from the bytes in memory. They do not if they count the bytes
 * of converted data. */
static bool offsets_follow(const gpmpi_pieces *pieces, const gpmpi_file *file)
{
    return !file->converts ||
           (pieces->stored_size == pieces->size && (file->etype_size > 1 || pieces->size == 1));
}

/* Data that is not whole etypes is an error, which the library must see before any piece is
 * written. */
static void divide(gpmpi_pieces *pieces, const gpmpi_file *file, bool whole)
{
    const uint64_t total = pieces->block.bytes, limit = gpmpi_config.file_buffer_bytes;
    const uint64_t step = least_common_multiple(pieces->size, file->etype_size);
    if (whole || step == 0 || total % step != 0 || !offsets_follow(pieces, file))
        pieces->piece_bytes = total;
    else
        pieces->piece_bytes = gpmpi_min(total, gpmpi_max(step, limit / step * step));
}

/* Finds the size of an element in the file by converting one. MPI_Pack_external_size will not do:
 * Open MPI says 8 bytes for an MPI_LONG, and stores 4. No type is larger in the file. */
static gpmpi_status measure_stored(gpmpi_pieces *pieces)
{
    MPI_Aint position = 0;
    char *zeros = calloc(2, pieces->size);
    if (!zeros)
        return GPMPI_ERR_MEMORY;
    const int code =
        GPMPI_REAL(Pack_external)("external32", zeros, 1, pieces->type, zeros + pieces->size,
                                  (MPI_Aint)pieces->size, &position);
    free(zeros);
    pieces->stored_size = (uint64_t)position;
    return code == MPI_SUCCESS ? GPMPI_OK : GPMPI_ERR_MPI;
}

/* Divides the buffer into pieces of `pieces->type`, whose elements have `size` bytes. */
static gpmpi_status use_type(gpmpi_pieces *pieces, const gpmpi_file *file, uint64_t size,
                             bool whole)
{
    pieces->size = pieces->stored_size = size;
    const gpmpi_status status = file->converts ? measure_stored(pieces) : GPMPI_OK;
    divide(pieces, file, whole);
    return status;
}

/* The smaller the elements, the closer a piece can come to its limit. So they are the one
 * predefined type that the datatype is made of, or else bytes. They are those of the datatype
 * itself only if the library must know their types to convert them, or if there are too many bytes
 * to count. */
static gpmpi_status choose_type(gpmpi_pieces *pieces, const gpmpi_file *file, MPI_Datatype given,
                                bool whole)
{
    gpmpi_layout *layout = pieces->block.layout;
    const gpmpi_layout *basic = gpmpi_layout_predefined(layout->basic);
    const bool uniform = basic && basic->dense;
    pieces->type = uniform ? layout->basic : MPI_BYTE;
    gpmpi_status status = use_type(pieces, file, uniform ? basic->size : 1, whole);
    if (status != GPMPI_OK ||
        ((uniform || !file->converts) && pieces->piece_bytes / pieces->size <= INT_MAX))
        return status;
    status = gpmpi_layout_packed_type(layout, given, &pieces->type);
    return status == GPMPI_OK ? use_type(pieces, file, layout->size, whole) : status;
}

gpmpi_status gpmpi_pieces_open(gpmpi_pieces *pieces, const gpmpi_file *file,
                               const gpmpi_io_call *call, bool whole)
{
    gpmpi_gpu *gpu = pieces->block.memory.gpu;
    pieces->writes = call->writes;
    pieces->file = call->file;
    gpmpi_status status = choose_type(pieces, file, call->type, whole);
    if (status == GPMPI_OK)
        status = gpmpi_pool_get(&pieces->host, pieces->piece_bytes, gpu);
    if (status != GPMPI_OK)
        return status;
    gpmpi_layout_hold(pieces->block.layout);
    return gpmpi_event_after_application(&pieces->event, gpu);
}

void gpmpi_pieces_close(gpmpi_pieces *pieces)
{
    gpmpi_event_drop(&pieces->event);
    if (pieces->host.data)
        gpmpi_layout_release(pieces->block.layout);
    gpmpi_pool_put(&pieces->host);
}

static gpmpi_status try_copy(gpmpi_pieces *pieces, bool to_host, uint64_t bytes)
{
    gpmpi_copier copier = {0};
    gpmpi_pool_refresh(&pieces->host, pieces->block.memory.gpu);
    (to_host ? gpmpi_copier_pack : gpmpi_copier_unpack)(
        &copier, &pieces->block, pieces->from, bytes, gpmpi_packed_address_in(&pieces->host, 0));
    return gpmpi_copier_wait(&copier);
}

static gpmpi_status copy(gpmpi_pieces *pieces, bool to_host, uint64_t bytes)
{
    const gpmpi_status status = gpmpi_wait_event(&pieces->event);
    return status == GPMPI_OK ? GPMPI_RETRY(try_copy(pieces, to_host, bytes)) : status;
}

/* Another rank may move the shared file pointer before the read does, but only forwards. */
static MPI_Offset start_of_read(const gpmpi_pieces *pieces, const gpmpi_file *file,
                                const gpmpi_io_call *call)
{
    MPI_Offset start = call->offset;
    if (file->sequential || !offsets_follow(pieces, file))
        return -1;
    const int code = call->position == GPMPI_IO_EXPLICIT ? MPI_SUCCESS
                     : call->position == GPMPI_IO_SHARED
                         ? PMPI_File_get_position_shared(call->file, &start)
                         : GPMPI_REAL(File_get_position)(call->file, &start);
    return code == MPI_SUCCESS ? start : -1;
}

/* If gpmpi cannot be sure where a read meets the end of the file, its piece is loaded too. The
 * device buffer then gets back its own bytes where the library has read nothing. */
gpmpi_status gpmpi_pieces_load(gpmpi_pieces *pieces, const gpmpi_file *file, gpmpi_io_call *call)
{
    const uint64_t bytes = gpmpi_clip(pieces->block.bytes, pieces->from, pieces->piece_bytes);
    if (!pieces->writes && pieces->from == 0)
        pieces->start = start_of_read(pieces, file, call);
    const bool copies = pieces->writes || pieces->start < 0 || call->position == GPMPI_IO_SHARED;
    const gpmpi_status status = copies ? copy(pieces, true, bytes) : GPMPI_OK;
    if (status != GPMPI_OK)
        return status;
    pieces->bytes = bytes;
    call->buffer = pieces->host.data;
    /* Intel MPI aborts a nonblocking read that meets the end of the file within an element. */
    const bool as_bytes = !pieces->writes && call->form == GPMPI_IO_NONBLOCKING &&
                          !file->converts && bytes <= INT_MAX;
    call->count = (int64_t)(as_bytes ? bytes : bytes / pieces->size);
    call->type = as_bytes ? MPI_BYTE : pieces->type;
    return GPMPI_OK;
}

/* Where an element has another size in the file, ROMIO counts the bytes of memory, and OMPIO those
 * of the file. */
static bool is_short(const gpmpi_pieces *pieces, uint64_t counted)
{
    return counted < pieces->bytes / pieces->size * gpmpi_min(pieces->size, pieces->stored_size);
}

/* In collective reads, and through views with holes, libraries count bytes past the end of the file
 * and fill them with garbage. So this corrects `*counted` by the size of the file. */
static gpmpi_status deliver(gpmpi_pieces *pieces, uint64_t *counted)
{
    const gpmpi_file *file = pieces->start >= 0 ? gpmpi_file_find(pieces->file) : NULL;
    gpmpi_status status = GPMPI_OK;
    if (file && *counted > 0)
        status = gpmpi_file_clip(
            file, pieces->start + (MPI_Offset)(pieces->from / file->etype_size), counted);
    const uint64_t bytes =
        pieces->size == pieces->stored_size ? gpmpi_min(*counted, pieces->bytes) : pieces->bytes;
    if (status == GPMPI_OK)
        status = copy(pieces, false, bytes);
    *counted = status == GPMPI_OK ? *counted : 0;
    return status;
}

gpmpi_status gpmpi_pieces_finish(gpmpi_pieces *pieces, const MPI_Status *status)
{
    gpmpi_status outcome = GPMPI_OK;
    if (pieces->bytes > 0 && !pieces->past_end) {
        MPI_Count bytes = 0;
        PMPI_Get_elements_x(status, MPI_BYTE, &bytes);
        uint64_t counted = bytes > 0 ? (uint64_t)bytes : 0;
        if (!pieces->writes)
            outcome = deliver(pieces, &counted);
        else if (is_short(pieces, counted))
            outcome = GPMPI_ERR_SHORT_WRITE;
        pieces->past_end = is_short(pieces, counted);
        pieces->moved += counted;
    }
    pieces->from += pieces->bytes;
    pieces->bytes = 0;
    return outcome;
}
