/* The steps of a read or a write. Every piece but the last goes by a blocking call. The last goes
 * by the function that the program called, so its request or split collective is the library's.
 *
 * The ranks of a blocking or split collective must make equally many calls. So before each they
 * agree whether it is the last, and a rank with no piece for an earlier call makes it empty. A
 * nonblocking collective must not wait for other ranks, so its earlier pieces go by independent
 * calls.
 *
 * Libraries do not report the failure of a nonblocking write. So its last piece goes by a blocking
 * call too, and the program's own call is empty. */
#include <stdlib.h>

#include "io/file_pointer.h"
#include "io/pieces.h"
#include "report/report.h"
#include "request/request.h"
#include "runtime/error.h"
#include "runtime/runtime.h"
#include "util/settings.h"

/* One rank's part in a call, until it is complete. */
typedef struct gpmpi_io_access {
    gpmpi_request request; /* for a nonblocking call; a split one uses only its `row` */
    gpmpi_io_call call;    /* the program's, though an ordered call may get an explicit offset */
    gpmpi_pieces pieces;
    gpmpi_file *held; /* by the request of a nonblocking collective, or NULL */
    bool on_device;
    bool all_blocking; /* even the last piece goes before the program's own call */
    /* The first failure is either gpmpi's, or the library's, which the library has raised. */
    gpmpi_status status;
    int code;
    bool hidden; /* the library has raised an error, but returned MPI_SUCCESS */
} gpmpi_io_access;

void gpmpi_io_release(gpmpi_io_access *access)
{
    gpmpi_pieces_close(&access->pieces);
    gpmpi_file_release(access->held);
    free(access);
}

static bool has_failed(const gpmpi_io_access *access)
{
    return access->status != GPMPI_OK || access->code != MPI_SUCCESS || access->hidden;
}

static void note(gpmpi_io_access *access, int code, gpmpi_status status)
{
    if (has_failed(access))
        return;
    access->code = code;
    access->status = status;
}

static bool has_earlier_piece(const gpmpi_io_access *access)
{
    const gpmpi_pieces *pieces = &access->pieces;
    if (!access->on_device || has_failed(access))
        return false;
    return access->all_blocking ? pieces->from < pieces->block.bytes
                                : !gpmpi_pieces_at_last(pieces);
}

static gpmpi_route route_of(const gpmpi_io_access *access)
{
    const bool oversized = access->pieces.piece_bytes > gpmpi_config.file_buffer_bytes;
    return (gpmpi_route){GPMPI_BACKEND_STAGED, oversized ? GPMPI_WHY_FILE_WHOLE : GPMPI_WHY_FILE};
}

/* Whether MPI lets a call become several. In atomic mode another rank could see some pieces without
 * the rest. In sequential mode there are no offsets, and between two independent calls another rank
 * could move the shared file pointer. */
static bool may_divide(const gpmpi_file *file, const gpmpi_io_call *call)
{
    int atomic = 0;
    if (file->sequential || (call->position == GPMPI_IO_SHARED && !call->collective))
        return false;
    /* ROMIO converts data in blocking calls only, and all pieces must be treated alike. */
    if (file->converts && call->form == GPMPI_IO_NONBLOCKING)
        return false;
    PMPI_File_get_atomicity(file->handle, &atomic);
    return !atomic;
}

/* If the system refuses a nonblocking write, ROMIO never completes it, and OMPIO crashes. If it
 * cuts one short, ROMIO's collective call still counts every byte. Converted data must stay with
 * the program's call (see may_divide), and a user who sets no limit on pieces has asked for
 * overlap. */
static bool must_block(const gpmpi_file *file, const gpmpi_io_call *call)
{
    return call->writes && call->form == GPMPI_IO_NONBLOCKING && !file->converts &&
           gpmpi_config.file_buffer_bytes != UINT64_MAX;
}

static bool ranks_agree(const gpmpi_io_call *call)
{
    return call->collective && call->form != GPMPI_IO_NONBLOCKING;
}

static void make_empty(gpmpi_io_call *call)
{
    static char nothing;
    call->buffer = &nothing;
    call->count = 0;
    call->type = MPI_BYTE;
}

/* Returns the call for the next piece if `has_piece`, and otherwise an empty one. */
static gpmpi_io_call next_call(gpmpi_io_access *access, const gpmpi_file *file, bool has_piece)
{
    gpmpi_io_call call = access->call;
    call.offset += (MPI_Offset)(access->pieces.from / file->etype_size);
    if (has_piece && access->on_device && !has_failed(access))
        note(access, MPI_SUCCESS, gpmpi_pieces_load(&access->pieces, file, &call));
    if (!has_piece || has_failed(access))
        make_empty(&call);
    return call;
}

/* The status starts with a count above the piece's. If the library leaves that as it is, it has
 * either hidden an error or moved the whole piece. */
static void issue_blocking(gpmpi_io_access *access, gpmpi_io_call call)
{
    MPI_Status ignored = {0};
    if (!access->on_device) {
        note(access, gpmpi_io_issue(&call), GPMPI_OK);
        return;
    }
    if (!call.status || call.status == MPI_STATUS_IGNORE)
        call.status = &ignored;
    const MPI_Count unset = (MPI_Count)access->pieces.bytes + 1;
    MPI_Count counted = 0;
    PMPI_Status_set_elements_x(call.status, MPI_BYTE, unset);
    note(access, gpmpi_io_issue(&call), GPMPI_OK);
    PMPI_Get_elements_x(call.status, MPI_BYTE, &counted);
    if (counted == unset) {
        access->hidden |= call.count > 0 && gpmpi_error_may_hide_on_file(call.file);
        PMPI_Status_set_elements_x(call.status, MPI_BYTE, unset - 1);
    }
    if (!has_failed(access))
        note(access, MPI_SUCCESS, gpmpi_pieces_finish(&access->pieces, call.status));
    PMPI_Status_set_elements_x(call.status, MPI_BYTE, (MPI_Count)access->pieces.moved);
}

static void move_earlier_piece(gpmpi_io_access *access, const gpmpi_file *file)
{
    gpmpi_io_call call = next_call(access, file, has_earlier_piece(access));
    call.collective = ranks_agree(&call);
    call.form = GPMPI_IO_BLOCKING;
    call.status = MPI_STATUS_IGNORE;
    issue_blocking(access, call);
}

/* Moves the shared file pointer past an ordered call, and gives each rank an explicit offset. */
static bool make_explicit(gpmpi_io_access *access, const gpmpi_file *file)
{
    gpmpi_io_call *call = &access->call;
    MPI_Count size = 0;
    if (call->count > 0 && call->type != MPI_DATATYPE_NULL && !has_failed(access))
        PMPI_Type_size_x(call->type, &size);
    const gpmpi_status status =
        gpmpi_file_take_ordered(file, (uint64_t)size * (uint64_t)call->count, &call->offset);
    note(access, MPI_SUCCESS, status);
    if (status == GPMPI_OK)
        call->position = GPMPI_IO_EXPLICIT;
    return status == GPMPI_OK;
}

/* An ordered call for each piece would interleave the ranks' pieces. And an ordered read needs its
 * offset to find the end of the file. */
static void move_earlier_pieces(gpmpi_io_access *access, const gpmpi_file *file)
{
    const gpmpi_io_call *call = &access->call;
    if (file->sequential && call->collective)
        return;
    if (call->position == GPMPI_IO_SHARED && call->collective &&
        !(gpmpi_file_any(file, has_earlier_piece(access) || (access->on_device && !call->writes)) &&
          make_explicit(access, file)))
        return;
    while (ranks_agree(call) ? gpmpi_file_any(file, has_earlier_piece(access))
                             : has_earlier_piece(access))
        move_earlier_piece(access, file);
}

static gpmpi_status finish(gpmpi_request *request, const MPI_Status *status)
{
    gpmpi_io_access *access = (gpmpi_io_access *)request;
    if (!request->freed)
        gpmpi_report_recall(route_of(access));
    return status->MPI_ERROR == MPI_SUCCESS ? gpmpi_pieces_finish(&access->pieces, status)
                                            : GPMPI_OK;
}

static void amend(const gpmpi_request *request, MPI_Status *status)
{
    const gpmpi_io_access *access = (const gpmpi_io_access *)request;
    PMPI_Status_set_elements_x(status, MPI_BYTE, (MPI_Count)access->pieces.moved);
}

static void release(gpmpi_request *request)
{
    gpmpi_io_release((gpmpi_io_access *)request);
}

static bool would_wait(gpmpi_request *request)
{
    return gpmpi_event_is_pending(&((gpmpi_io_access *)request)->pieces.event);
}

static const gpmpi_request_ops ops = {
    .would_wait = would_wait, .finish = finish, .amend = amend, .release = release};

static const gpmpi_request_ops host_ops = {.release = release};

/* Puts `access` behind the request of the nonblocking `call`. */
static gpmpi_status wrap(gpmpi_io_access *access, gpmpi_file *file, const gpmpi_io_call *call)
{
    access->held = call->collective ? gpmpi_file_hold(file) : NULL;
    access->request = (gpmpi_request){.ops = access->on_device ? &ops : &host_ops,
                                      .comm = MPI_COMM_NULL,
                                      .file = call->file,
                                      .collective = call->collective,
                                      .distinct = true,
                                      .needs_no_finish = !access->on_device,
                                      .row = access->request.row};
    return gpmpi_request_wrap_polled(&access->request, call->request);
}

/* Wraps a nonblocking collective on a host buffer, or the empty one that follows a failure. There
 * is nothing to copy, but other ranks may depend on its being tested, and it may move the pointer.
 */
static gpmpi_status wrap_without_copy(gpmpi_file *file, const gpmpi_io_call *call)
{
    gpmpi_io_access *access = *call->request != MPI_REQUEST_NULL ? calloc(1, sizeof *access) : NULL;
    return access ? wrap(access, file, call) : GPMPI_OK;
}

static int start_collective_on_host(gpmpi_file *file, const gpmpi_io_call *call)
{
    *call->request = MPI_REQUEST_NULL;
    const int code = gpmpi_io_issue(call);
    return code != MPI_SUCCESS
               ? code
               : gpmpi_error_raise_on_file(call->file, call->name, wrap_without_copy(file, call));
}

/* Makes the program's own call. Returns whether that has started something that is still to be
 * completed. After a failure it is empty, and made only for the sake of the other ranks. */
static bool move_last_piece(gpmpi_io_access *access, const gpmpi_file *file)
{
    gpmpi_io_call call = next_call(access, file, true);
    if (call.request)
        *call.request = MPI_REQUEST_NULL;
    if (has_failed(access) && !call.collective)
        return false;
    if (call.form == GPMPI_IO_BLOCKING) {
        issue_blocking(access, call);
        return false;
    }
    const int code = gpmpi_io_issue(&call);
    note(access, code, GPMPI_OK);
    return code == MPI_SUCCESS && (!call.request || *call.request != MPI_REQUEST_NULL);
}

/* Returns whether the call's completion needs `access`. */
static bool run(gpmpi_io_access *access, gpmpi_file *file)
{
    const gpmpi_io_position position = access->call.position;
    access->all_blocking = must_block(file, &access->call);
    if (access->on_device && !has_failed(access))
        access->status = gpmpi_pieces_open(&access->pieces, file, &access->call,
                                           !may_divide(file, &access->call));
    move_earlier_pieces(access, file);
    const bool started = move_last_piece(access, file);
    if (started && access->call.form == GPMPI_IO_BEGIN)
        file->split_made_explicit = access->call.position != position;
    return started && access->on_device && !has_failed(access);
}

static int raise_failure(const gpmpi_io_access *access)
{
    return access->code != MPI_SUCCESS
               ? access->code
               : gpmpi_error_raise_on_file(access->call.file, access->call.name, access->status);
}

/* Leaves `access` to the program's request, or to the end of its split collective. */
static int keep(gpmpi_io_access *access, gpmpi_file *file, const gpmpi_io_call *call)
{
    if (call->form == GPMPI_IO_BEGIN) {
        file->split = access;
        return MPI_SUCCESS;
    }
    return gpmpi_error_raise_on_file(call->file, call->name, wrap(access, file, call));
}

static int run_on_device(gpmpi_io_access *described, gpmpi_file *file, const gpmpi_io_call *call)
{
    const bool blocking = call->form == GPMPI_IO_BLOCKING;
    const gpmpi_report_call span =
        gpmpi_report_begin(call->writes ? GPMPI_FILE_WRITE : GPMPI_FILE_READ,
                           blocking ? GPMPI_BLOCKING : GPMPI_NONBLOCKING);
    gpmpi_io_access *lasting = blocking ? NULL : malloc(sizeof *lasting);
    if (lasting)
        *lasting = *described;
    else if (!blocking)
        note(described, MPI_SUCCESS, GPMPI_ERR_MEMORY);
    gpmpi_io_access *access = lasting ? lasting : described;
    const bool pending = run(access, file);
    access->request.row = gpmpi_report_end(&span, route_of(access), access->pieces.block.bytes);
    if (pending && lasting)
        return keep(lasting, file, call);
    if (call->collective && call->form == GPMPI_IO_NONBLOCKING) /* it has failed */
        note(access, MPI_SUCCESS, wrap_without_copy(file, call));
    gpmpi_pieces_close(&access->pieces);
    const int code = raise_failure(access);
    free(lasting);
    return code;
}

/* Arguments that the library will reject count as host memory. */
static void describe(gpmpi_io_access *access, const gpmpi_io_call *call)
{
    gpmpi_block *block = &access->pieces.block;
    if (!gpmpi_block_may_be_device(call->buffer, call->count, call->type))
        return;
    const gpmpi_status status = gpmpi_block_make(block, call->buffer, call->count, call->type);
    access->on_device =
        status != GPMPI_ERR_INVALID && (block->memory.kind != GPMPI_MEMORY_HOST ||
                                        (status != GPMPI_OK && status != GPMPI_ERR_LIMIT));
    if (access->on_device)
        access->status = status;
}

static int serve(gpmpi_file *file, const gpmpi_io_call *call)
{
    gpmpi_io_access access = {.call = *call};
    describe(&access, call);
    if (access.on_device)
        return run_on_device(&access, file, call);
    if (!call->collective || file->comm == MPI_COMM_NULL)
        return gpmpi_io_issue(call);
    if (!ranks_agree(call))
        return start_collective_on_host(file, call);
    (void)run(&access, file);
    return raise_failure(&access);
}

static int serve_at_pointer(gpmpi_file *file, const gpmpi_io_call *call)
{
    const bool locks = !ranks_agree(call) && !gpmpi_runtime_is_serial();
    if (locks)
        pthread_mutex_lock(&file->pointer_mutex);
    const bool saves = gpmpi_file_restore_pointer(file);
    const int code = serve(file, call);
    if (saves)
        gpmpi_file_save_pointer(
            file, code == MPI_SUCCESS && !gpmpi_error_may_hide_on_file(call->file) ? call : NULL);
    if (locks)
        pthread_mutex_unlock(&file->pointer_mutex);
    return code;
}

int gpmpi_io_run(const gpmpi_io_call *call)
{
    gpmpi_file *file = gpmpi_file_find(call->file);
    if (!file || (call->form == GPMPI_IO_NONBLOCKING && !call->request))
        return gpmpi_io_issue(call);
    if (call->form == GPMPI_IO_BEGIN && file->split) {
        gpmpi_io_call second = *call; /* the library will reject it */
        make_empty(&second);
        return gpmpi_io_issue(&second);
    }
    return call->position == GPMPI_IO_INDIVIDUAL ? serve_at_pointer(file, call) : serve(file, call);
}

int gpmpi_io_end(const gpmpi_io_call *call)
{
    gpmpi_file *file = gpmpi_file_find(call->file);
    if (!file)
        return gpmpi_io_issue(call);
    gpmpi_io_call end = *call;
    gpmpi_io_access *access = file->split;
    if (file->split_made_explicit)
        end.position = GPMPI_IO_EXPLICIT;
    file->split = NULL;
    file->split_made_explicit = false;
    if (!access)
        return gpmpi_io_issue(&end);
    access->call.name = call->name;
    end.buffer = access->pieces.host.data;
    const uint64_t start_ns = gpmpi_report_clock();
    issue_blocking(access, end);
    if (start_ns)
        gpmpi_report_add_time(access->request.row, gpmpi_report_time_since(start_ns), true);
    gpmpi_report_recall(route_of(access));
    const int code = raise_failure(access);
    gpmpi_io_release(access);
    return code;
}
