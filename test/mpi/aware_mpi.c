/* The stand-in for a CUDA-aware MPI library, by itself: run with --plain=gpu and no gpmpi. The
 * property test covers its collectives. With --fault=NAME, the job makes one call that must end it.
 */
#include "p2p_ring.h"

#include <string.h>
#include <sys/mman.h>

enum {
    COUNT = 20000, /* above the eager limits */
    TAG = 3
};

static bool library_lies(void)
{
    const char *mode = getenv("EMU_AWARE_MPI");
    return mode && strcmp(mode, "lies") == 0;
}

static void expect_calls(const char *function, long before, long more)
{
    const long made = test_aware_calls(function) - before;
    CHECK(made == more, "%s got device memory %ld times, expected %ld",
          function ? function : "the library", made, more);
}

static void by_sendrecv(void *out, void *in)
{
    MPI_Sendrecv(out, COUNT, MPI_INT, next_rank(), TAG, in, COUNT, MPI_INT, previous_rank(), TAG,
                 WORLD, MPI_STATUS_IGNORE);
}

static void by_requests(void *out, void *in)
{
    MPI_Request request;
    MPI_Irecv(in, COUNT, MPI_INT, previous_rank(), TAG, WORLD, &request);
    MPI_Ssend(out, COUNT, MPI_INT, next_rank(), TAG, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void by_persistent_request(void *out, void *in)
{
    MPI_Request request;
    MPI_Send_init(out, COUNT, MPI_INT, next_rank(), TAG, WORLD, &request);
    MPI_Start(&request);
    MPI_Recv(in, COUNT, MPI_INT, previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
}

static void by_matched_probe(void *out, void *in)
{
    MPI_Request request;
    MPI_Message message;
    MPI_Isend(out, COUNT, MPI_INT, next_rank(), TAG, WORLD, &request);
    MPI_Mprobe(previous_rank(), TAG, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, COUNT, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void by_packing(void *out, void *in)
{
    const int bytes = COUNT * (int)sizeof(int);
    test_buffer packed = buffer_new(MEM_DEVICE, (size_t)bytes, 0);
    MPI_Pack(out, COUNT, MPI_INT, packed.data, bytes, &(int){0}, WORLD);
    MPI_Sendrecv_replace(packed.data, bytes, MPI_PACKED, next_rank(), TAG, previous_rank(), TAG,
                         WORLD, MPI_STATUS_IGNORE);
    MPI_Unpack(packed.data, bytes, &(int){0}, in, COUNT, MPI_INT, WORLD);
    buffer_free(&packed);
}

static void messages(void)
{
    static const struct {
        void (*move)(void *out, void *in);
        const char *function;
        long device_calls, host_calls;
    } ways[] = {{by_sendrecv, "MPI_Sendrecv", 1, 0},
                {by_requests, "MPI_Irecv", 2, 0},
                {by_persistent_request, "MPI_Send_init", 2, 0},
                {by_matched_probe, "MPI_Mrecv", 2, 0},
                {by_packing, "MPI_Unpack", 3, 3}};
    for (mem_kind kind = 0; kind < MEM_KINDS; kind++) {
        for (size_t i = 0; i < COUNT_OF(ways) && !mem_has_chunks(kind); i++) {
            test_context("%s on %s memory", ways[i].function, mem_name(kind));
            test_buffer out = outgoing(kind, COUNT, (int)i), in = incoming(kind, COUNT);
            const long all = test_aware_calls(NULL), named = test_aware_calls(ways[i].function);
            const long expected = mem_is_device(kind) ? ways[i].device_calls : ways[i].host_calls;
            ways[i].move(out.data, in.data);
            expect_message(&in, (int)i);
            expect_calls(NULL, all, expected);
            expect_calls(ways[i].function, named, expected > 0);
            buffer_free(&out);
            buffer_free(&in);
        }
    }
}

/* A buffer that MPI does not use on a rank is not that rank's kind of memory. */
static void unused_buffers(void)
{
    test_buffer mine = outgoing(MEM_DEVICE, 1, 0), all = incoming(MEM_DEVICE, test_size);
    const long before = test_aware_calls(NULL);
    int on_host = 0;
    MPI_Request request;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Igather(mine.data, 1, MPI_INT, test_rank == 0 ? all.data : &on_host, 1, MPI_INT, 0, comm,
                &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Bcast(test_rank == 0 ? mine.data : &on_host, 0, MPI_INT, 0, comm);
    MPI_Send(mine.data, 1, MPI_INT, MPI_PROC_NULL, TAG, comm);
    MPI_Comm_free(&comm);
    if (test_rank == 0)
        buffer_expect_ints(&all, first_of(0, 0), first_of(1, 0), "the gathered ints");
    expect_calls(NULL, before, 1);
    buffer_free(&mine);
    buffer_free(&all);
}

/* Rank 0 is one group, and gathers from the others. */
static void intercommunicator(void)
{
    test_buffer mine = outgoing(MEM_DEVICE, 1, 0), all = incoming(MEM_DEVICE, test_size - 1);
    MPI_Comm group, inter;
    MPI_Comm_split(WORLD, test_rank == 0, 0, &group);
    MPI_Intercomm_create(group, 0, WORLD, test_rank == 0, TAG, &inter);
    MPI_Gather(mine.data, 1, MPI_INT, all.data, 1, MPI_INT, test_rank == 0 ? MPI_ROOT : 0, inter);
    if (test_rank == 0)
        buffer_expect_ints(&all, first_of(1, 0), first_of(1, 0), "the gathered ints");
    MPI_Comm_free(&inter);
    MPI_Comm_free(&group);
    buffer_free(&mine);
    buffer_free(&all);
}

/* Where the CPU may touch a device range, a library that lies moves the CPU's bytes, without a
 * fault, and one that works moves the GPU's. */
static void unprotected_range(void)
{
    const size_t half = 64 * KIB;
    CUdeviceptr address;
    uint32_t word = 0;
    CU(cuMemAlloc(&address, 2 * half));
    CU(cuMemsetD32(address, 1, half / sizeof word));
    CU(cuMemsetD32(address + half, 2, half / sizeof word));
    CU(cuCtxSynchronize());
    char *range = (char *)(uintptr_t)address;
    if (!CHECK(mprotect(range, 2 * half, PROT_READ | PROT_WRITE) == 0, "mprotect failed"))
        return;
    MPI_Sendrecv(range, (int)half, MPI_BYTE, 0, TAG, range + half, (int)half, MPI_BYTE, 0, TAG,
                 MPI_COMM_SELF, MPI_STATUS_IGNORE);
    CHECK(mprotect(range, 2 * half, PROT_NONE) == 0, "mprotect failed");
    CU(cuMemcpyDtoH(&word, address + 2 * half - sizeof word, sizeof word));
    CHECK(word == (library_lies() ? 2 : 1), "the GPU's last word is %u", word);
    CU(cuMemFree(address));
}

/* A sleep is never short, so this lower bound holds on any machine. */
static void delay(void)
{
    test_buffer out = outgoing(MEM_DEVICE, COUNT, 0), in = incoming(MEM_DEVICE, COUNT);
    setenv("EMU_AWARE_MPI_DELAY_US", "50000", 1);
    const double start = MPI_Wtime();
    by_sendrecv(out.data, in.data);
    CHECK(MPI_Wtime() - start >= 0.049, "the call was not delayed");
    unsetenv("EMU_AWARE_MPI_DELAY_US");
    expect_message(&in, 0);
    buffer_free(&out);
    buffer_free(&in);
}

static void make_fault(void)
{
    const char *fault = test_option("fault", "");
    const bool mixed = strncmp(fault, "mixed", strlen("mixed")) == 0;
    const mem_kind kind = strcmp(fault, "vmm") == 0 ? MEM_VMM
                          : mixed && test_rank == 0 ? MEM_HOST
                                                    : MEM_DEVICE;
    test_buffer out = outgoing(kind, COUNT, 0), in = incoming(kind, COUNT);
    MPI_Request request = MPI_REQUEST_NULL;
    if (strcmp(fault, "iallreduce") == 0)
        MPI_Iallreduce(out.data, in.data, COUNT, MPI_INT, MPI_SUM, WORLD, &request);
#if MPI_VERSION >= 4
    else if (strcmp(fault, "reduce-init") == 0)
        MPI_Reduce_init(out.data, in.data, COUNT, MPI_INT, MPI_SUM, 0, WORLD, MPI_INFO_NULL,
                        &request);
#endif
    else if (strcmp(fault, "mixed-ibcast") == 0)
        MPI_Ibcast(out.data, COUNT, MPI_INT, 0, WORLD, &request);
    else if (mixed)
        MPI_Bcast(out.data, COUNT, MPI_INT, 0, WORLD);
    else
        by_sendrecv(out.data, in.data);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_free(&out);
    buffer_free(&in);
}

int main(int argc, char **argv)
{
    test_start(argc, argv, 0);
    if (test_option("fault", NULL)) {
        test_run("fault", make_fault);
        return test_finish();
    }
    test_run("messages", messages);
    test_run("unused-buffers", unused_buffers);
    test_run("intercommunicator", intercommunicator);
    test_run("delay", delay);
    test_run("unprotected-range", unprotected_range);
    return test_finish();
}
