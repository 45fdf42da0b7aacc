/* The file that a communicator's ranks share. A unique id says where its maker has it open. */
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "comm.h"

#define OUTBOX_BYTES (UINT64_C(1) << 40)
#define PAGE UINT64_C(4096)
#define LONG_WAIT_NS 500000000L

typedef struct address {
    int32_t pid, descriptor;
    uint64_t inode;
} address;

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    if (EMU_NCCL_FAILS(true))
        return ncclSystemError;
    if (!id)
        return ncclInvalidArgument;
    int file = memfd_create("emu-nccl", MFD_CLOEXEC);
    struct stat about;
    if (file < 0 || ftruncate(file, (off_t)1 << 60) != 0 || fstat(file, &about) != 0)
        emu_die("cannot make a communicator's file: %m");
    memset(id, 0, sizeof *id);
    memcpy(id, &(address){getpid(), file, about.st_ino}, sizeof(address));
    return ncclSuccess;
}

/* The descriptor's number may have been used again since the id was made. */
static bool locate(const ncclUniqueId *id, address *where, char *path, size_t size)
{
    memcpy(where, id, sizeof *where);
    (void)snprintf(path, size, "/proc/%d/fd/%d", where->pid, where->descriptor);
    struct stat about;
    return stat(path, &about) == 0 && about.st_ino == where->inode;
}

ncclResult_t emu_control_open(ncclComm_t comm)
{
    address where;
    char path[64];
    comm->file = locate(&comm->id, &where, path, sizeof path) ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (comm->file < 0)
        return emu_nccl_error(ncclSystemError, "the unique id is invalid, or has been used before");
    comm->control =
        mmap(NULL, sizeof(emu_control), PROT_READ | PROT_WRITE, MAP_SHARED, comm->file, 0);
    if (comm->control == MAP_FAILED)
        emu_die("cannot map a communicator's file: %m");
    return ncclSuccess;
}

void emu_control_retire_id(const ncclUniqueId *id)
{
    address where;
    char path[64];
    if (locate(id, &where, path, sizeof path) && where.pid == getpid())
        close(where.descriptor);
}

void emu_control_close(ncclComm_t comm)
{
    comm->control->slot[comm->rank].gone = true;
    emu_control_wake(comm);
    munmap(comm->control, sizeof(emu_control));
    close(comm->file);
}

void emu_control_wake(ncclComm_t comm)
{
    comm->control->changes++;
    syscall(SYS_futex, &comm->control->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void emu_control_sleep(ncclComm_t comm, uint32_t seen, long nanoseconds)
{
    struct timespec limit = {0, nanoseconds};
    syscall(SYS_futex, &comm->control->changes, FUTEX_WAIT, seen, &limit, NULL, 0);
}

bool emu_control_stopped(ncclComm_t comm)
{
    if (comm->control->misused)
        comm->fault = ncclInvalidUsage;
    return comm->aborted || comm->control->misused;
}

/* As over a network, a peer that leaves is an error to report, but does not end the wait. */
void emu_control_note_gone(ncclComm_t comm, int peer)
{
    if (comm->fault == ncclSuccess)
        comm->fault = emu_nccl_error(ncclRemoteError, "rank %d has left the communicator", peer);
}

bool emu_control_await(ncclComm_t comm, int peer, bool (*ready)(ncclComm_t comm, int peer))
{
    for (;;) {
        uint32_t seen = comm->control->changes;
        bool gone = comm->control->slot[peer].gone;
        if (ready(comm, peer))
            return true;
        if (emu_control_stopped(comm))
            return false;
        if (gone)
            emu_control_note_gone(comm, peer);
        emu_control_sleep(comm, seen, LONG_WAIT_NS);
    }
}

static off_t outbox(int from, int to, uint64_t offset)
{
    return (off_t)((uint64_t)(1 + from * (EMU_EVERYONE + 1) + to) * OUTBOX_BYTES + offset);
}

void emu_outbox_write(ncclComm_t comm, int to, const void *data, uint64_t bytes)
{
    for (uint64_t done = 0; done < bytes;) {
        ssize_t step = pwrite(comm->file, (const char *)data + done, bytes - done,
                              outbox(comm->rank, to, done));
        if (step <= 0)
            emu_die("cannot write to a communicator's file: %m");
        done += (uint64_t)step;
    }
}

void emu_outbox_read(ncclComm_t comm, int from, int to, uint64_t offset, void *data, uint64_t bytes)
{
    for (uint64_t done = 0; done < bytes;) {
        ssize_t step =
            pread(comm->file, (char *)data + done, bytes - done, outbox(from, to, offset + done));
        if (step <= 0)
            emu_die("cannot read from a communicator's file: %m");
        done += (uint64_t)step;
    }
}

void emu_outbox_clear(ncclComm_t comm, int to, uint64_t bytes)
{
    if (bytes > PAGE)
        (void)fallocate(comm->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                        outbox(comm->rank, to, 0), (off_t)(bytes + PAGE));
}
