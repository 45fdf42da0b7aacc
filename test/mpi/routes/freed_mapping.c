/* A rank frees a buffer that another rank has mapped for `direct`, and allocates a new one, usually
 * at the same address. Other code must be able to map that at once. The case library/... needs the
 * rule p2p:3M-4M:native. */
#include "../messages/messages.h"

#define OLD_BYTES (5 * MIB)
#define NEW_BYTES (3 * MIB)

enum {
    TAG = 7,
    ROUNDS = 10 /* since the progress thread may happen to unmap the old buffer in time */
};

static void replace_mapped_buffers(test_buffer *out, test_buffer *in, int salt)
{
    pass_new_around(WORLD, MEM_DEVICE, MEM_DEVICE, OLD_BYTES);
    *out = new_message(MEM_DEVICE, NEW_BYTES, test_rank + salt);
    *in = new_blank(MEM_DEVICE, NEW_BYTES);
}

static void free_when_unused(test_buffer *out, test_buffer *in)
{
    (void)test_all(true);
    buffer_free(out);
    buffer_free(in);
}

static void program_opens_a_handle(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        test_buffer out, in;
        CUipcMemHandle own, other;
        CUdeviceptr mapped = 0;
        replace_mapped_buffers(&out, &in, round);
        CU(cuIpcGetMemHandle(&own, (uintptr_t)out.base));
        MPI_Sendrecv(&own, sizeof own, MPI_BYTE, next_rank(), TAG, &other, sizeof other, MPI_BYTE,
                     previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
        const CUresult result =
            cuIpcOpenMemHandle(&mapped, other, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        if (CHECK(result == CUDA_SUCCESS, "round %d: CUDA's error %d", round, (int)result)) {
            const size_t offset = (size_t)((char *)out.data - out.base);
            CU(cuMemcpyDtoD((uintptr_t)in.data, mapped + offset, NEW_BYTES));
            CU(cuStreamSynchronize(NULL));
            CU(cuIpcCloseMemHandle(mapped));
            expect_message(&in, previous_rank() + round);
        }
        free_when_unused(&out, &in);
    }
}

/* Only a real library opens handles here. */
static void library_moves_a_message(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        test_buffer out, in;
        replace_mapped_buffers(&out, &in, round);
        MPI_Sendrecv(out.data, NEW_BYTES, MPI_BYTE, next_rank(), TAG, in.data, NEW_BYTES, MPI_BYTE,
                     previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
        expect_route("native/rule");
        expect_message(&in, previous_rank() + round);
        free_when_unused(&out, &in);
    }
}

int main(int argc, char **argv)
{
    static const test_case over_library[] = {{"library/message", library_moves_a_message}};
    messages_start(argc, argv, 0);
    test_run("program/handle", program_opens_a_handle);
    test_run_if_aware(over_library, COUNT_OF(over_library));
    return test_finish();
}
