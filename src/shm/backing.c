#include "shm/backing.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/ulimit.h"

#define OWNER_ONLY (S_IRUSR | S_IWUSR)

/* `base` is what mmap or shmat has returned. */
static bool adopt(gpmpi_backing *backing, void *base, uint64_t bytes)
{
    if (base == MAP_FAILED)
        return false;
    (void)madvise(base, bytes, MADV_DONTFORK);
    (void)madvise(base, bytes, MADV_DONTDUMP);
    backing->base = base;
    backing->bytes = bytes;
    return true;
}

static struct flock byte_lock(uint32_t rank)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

/* Each rank also locks one byte of the memfd. Linux drops that lock when the process dies, which is
 * how gpmpi_backing_is_open can tell. */
static bool map(gpmpi_backing *backing, const gpmpi_backing_address *address, uint32_t rank)
{
    struct flock mine = byte_lock(rank);
    void *base = address->system_v_id >= 0 ? shmat((int)address->system_v_id, NULL, 0)
                                           : mmap(NULL, address->bytes, PROT_READ | PROT_WRITE,
                                                  MAP_SHARED | MAP_NORESERVE, backing->fd, 0);
    return adopt(backing, base, address->bytes) && fcntl(backing->fd, F_SETLK, &mine) == 0;
}

/* Linux lets processes attach System V memory that has been removed, while any has it attached. */
static bool create_system_v(gpmpi_backing *backing, gpmpi_backing_address *address)
{
    const int id = shmget(IPC_PRIVATE, address->bytes, IPC_CREAT | SHM_NORESERVE | OWNER_ONLY);
    if (id < 0)
        return false;
    address->system_v_id = id;
    const bool mapped = map(backing, address, 0);
    return shmctl(id, IPC_RMID, NULL) == 0 && mapped;
}

bool gpmpi_backing_create(gpmpi_backing *backing, uint64_t bytes, gpmpi_backing_address *address)
{
    struct stat file;
    backing->fd = memfd_create("gpmpi", MFD_CLOEXEC);
    if (backing->fd < 0 || fchmod(backing->fd, OWNER_ONLY) != 0 || fstat(backing->fd, &file) != 0)
        return false;
    *address = (gpmpi_backing_address){bytes, file.st_ino, getpid(), backing->fd, -1};
    if (bytes > gpmpi_ulimit_file_size())
        return create_system_v(backing, address);
    return ftruncate(backing->fd, (off_t)bytes) == 0 && map(backing, address, 0);
}

/* In another IPC namespace the id may be that of other memory, which must not be attached. */
static bool has_its_size(const gpmpi_backing_address *address, const struct stat *file)
{
    struct shmid_ds memory;
    if (address->system_v_id < 0)
        return (uint64_t)file->st_size == address->bytes;
    return file->st_size == 0 && shmctl((int)address->system_v_id, IPC_STAT, &memory) == 0 &&
           memory.shm_segsz == address->bytes && memory.shm_cpid == address->pid;
}

/* In another PID namespace the path may lead to some other file, which must not even be opened. */
bool gpmpi_backing_join(gpmpi_backing *backing, const gpmpi_backing_address *address, uint32_t rank)
{
    char path[64];
    struct stat file;
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)address->pid, (int)address->fd);
    if (stat(path, &file) != 0 || file.st_ino != address->inode || !has_its_size(address, &file))
        return false;
    backing->fd = open(path, O_RDWR | O_CLOEXEC);
    return backing->fd >= 0 && map(backing, address, rank);
}

bool gpmpi_backing_create_private(gpmpi_backing *backing, uint64_t bytes)
{
    return adopt(backing,
                 mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                 bytes);
}

/* munmap detaches System V memory too. */
void gpmpi_backing_close(gpmpi_backing *backing)
{
    if (backing->base)
        munmap(backing->base, backing->bytes);
    if (backing->fd >= 0)
        close(backing->fd);
    *backing = GPMPI_NO_BACKING;
}

bool gpmpi_backing_is_open(const gpmpi_backing *backing, uint32_t rank)
{
    struct flock theirs = byte_lock(rank);
    return fcntl(backing->fd, F_GETLK, &theirs) != 0 || theirs.l_type != F_UNLCK;
}
