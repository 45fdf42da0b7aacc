#include "job.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

#define MAX_PROCESSES 256
#define MAX_BLOCKS (1 << 19)
#define HOLDER_WORDS (MAX_PROCESSES / 64)
#define FILE_BYTES ((off_t)1 << 60)

typedef struct record {
    uint64_t offset; /* 0 while the record is vacant */
    uint64_t bytes;
    uint64_t holders[HOLDER_WORDS]; /* by slot */
    uint32_t next_vacant;
    int16_t gpu;
    bool withdrawn;
} record;

/* The head of the file. Any process writes any field, under `lock`. A process has a slot, and
 * holds a file lock on the byte of that number, which the system drops when it dies. */
typedef struct job_table {
    pthread_mutex_t lock;
    uint64_t id;
    uint64_t next_offset;
    uint64_t used[EMU_MAX_DEVICES];
    bool slot_taken[MAX_PROCESSES];
    uint32_t records_used, first_vacant; /* record 0 stands for none */
    record records[MAX_BLOCKS];
} job_table;

static int file;
static job_table *job;
static int own_slot = -1;
static uint32_t holds[MAX_BLOCKS]; /* this process's */

static job_table *map_table(int descriptor)
{
    job_table *mapped =
        mmap(NULL, sizeof *mapped, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (mapped == MAP_FAILED)
        emu_die("cannot map the job's memory: %m");
    return mapped;
}

static void prepare(int descriptor)
{
    if (ftruncate(descriptor, FILE_BYTES) != 0)
        emu_die("cannot make the job's memory: %m");
    job = map_table(descriptor);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&job->lock, &attributes);
    job->id = emu_now();
    job->next_offset = emu_round_up(sizeof *job, EMU_PAGE);
    job->records_used = 1;
}

static void lock(void)
{
    if (pthread_mutex_lock(&job->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&job->lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&job->lock);
}

static struct flock slot_lock(int slot)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
}

static bool is_alive(int slot)
{
    struct flock probe = slot_lock(slot);
    return slot == own_slot || fcntl(file, F_GETLK, &probe) != 0 || probe.l_type != F_UNLCK;
}

static void drop_holder(uint32_t index, int slot)
{
    record *entry = &job->records[index];
    entry->holders[slot / 64] &= ~(UINT64_C(1) << slot % 64);
    for (int word = 0; word < HOLDER_WORDS; word++)
        if (entry->holders[word])
            return;
    (void)fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)entry->offset,
                    (off_t)entry->bytes);
    job->used[entry->gpu] -= entry->bytes;
    *entry = (record){.next_vacant = job->first_vacant};
    job->first_vacant = index;
}

static void release_dead_processes(void)
{
    for (int slot = 0; slot < MAX_PROCESSES; slot++) {
        if (!job->slot_taken[slot] || is_alive(slot))
            continue;
        for (uint32_t index = 1; index < job->records_used; index++)
            if (job->records[index].offset)
                drop_holder(index, slot);
        job->slot_taken[slot] = false;
    }
}

void emu_job_join(void)
{
    file = emu_rendezvous(prepare);
    if (!job)
        job = map_table(file);
    lock();
    release_dead_processes();
    int slot = 0;
    while (slot < MAX_PROCESSES && job->slot_taken[slot])
        slot++;
    struct flock claim = slot_lock(slot);
    if (slot == MAX_PROCESSES || fcntl(file, F_SETLK, &claim) != 0)
        emu_die("a job has room for %d processes", MAX_PROCESSES);
    job->slot_taken[slot] = true;
    own_slot = slot;
    unlock();
}

int emu_job_file(void)
{
    return file;
}

uint64_t emu_job_id(void)
{
    return job->id;
}

static uint64_t room_on(int gpu)
{
    return job->used[gpu] < emu_device_memory() ? emu_device_memory() - job->used[gpu] : 0;
}

static uint32_t take_record(void)
{
    uint32_t index = job->first_vacant;
    if (index)
        job->first_vacant = job->records[index].next_vacant;
    else if (job->records_used < MAX_BLOCKS)
        index = job->records_used++;
    return index;
}

static void add_holder(uint32_t index)
{
    job->records[index].holders[own_slot / 64] |= UINT64_C(1) << own_slot % 64;
    holds[index]++;
}

bool emu_job_allocate(int gpu, uint64_t bytes, emu_block *block)
{
    if (bytes > emu_device_memory())
        return false;
    bytes = emu_round_up(bytes, EMU_PAGE);
    lock();
    if (bytes > room_on(gpu))
        release_dead_processes();
    uint32_t index = bytes <= room_on(gpu) ? take_record() : 0;
    if (index) {
        *block = (emu_block){job->next_offset, index};
        job->records[index] =
            (record){.offset = block->offset, .bytes = bytes, .gpu = (int16_t)gpu};
        job->next_offset += bytes;
        job->used[gpu] += bytes;
        add_holder(index);
    }
    unlock();
    return index != 0;
}

void emu_job_hold(emu_block block)
{
    holds[block.index]++;
}

bool emu_job_import(emu_block block)
{
    if (block.index >= MAX_BLOCKS)
        return false;
    lock();
    const record *entry = &job->records[block.index];
    bool offered = entry->offset == block.offset && !entry->withdrawn;
    if (offered)
        add_holder(block.index);
    unlock();
    return offered;
}

void emu_job_withdraw(emu_block block)
{
    lock();
    job->records[block.index].withdrawn = true;
    unlock();
}

void emu_job_release(emu_block block)
{
    if (--holds[block.index] > 0)
        return;
    lock();
    drop_holder(block.index, own_slot);
    unlock();
}

uint64_t emu_job_free_bytes(int gpu)
{
    lock();
    release_dead_processes();
    uint64_t bytes = room_on(gpu);
    unlock();
    return bytes;
}
