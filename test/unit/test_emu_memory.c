/* The driver stand-in: contexts, kinds of memory, IPC and injected failures. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "emu_support.h"

#define LAZY CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS

static uint64_t attribute(CUpointer_attribute which, CUdeviceptr address)
{
    uint64_t value = 0;
    void *data = &value;
    OK(cuPointerGetAttributes(1, &which, &data, address));
    return value;
}

#define ATTRIBUTE(name, address) attribute(CU_POINTER_ATTRIBUTE_##name, address)

static size_t used_bytes(void)
{
    size_t unused, total;
    OK(cuMemGetInfo(&unused, &total));
    return total - unused;
}

START_TEST(needs_init_and_a_context)
{
    CUdeviceptr address;
    FAILS(NOT_INITIALIZED, cuMemAlloc(&address, 4));
    GIVES(0, emu_init_called());
    OK(cuInit(0));
    FAILS(INVALID_CONTEXT, cuMemAlloc(&address, 4));
    GIVES(0, ATTRIBUTE(MEMORY_TYPE, (uintptr_t)&address));
    GIVES(0, emu_contexts_created());
}
END_TEST

START_TEST(devices_can_be_hidden)
{
    char id[16];
    setenv("EMU_DEVICES", "3", 1);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    FAILS(NO_DEVICE, cuInit(0));
    setenv("CUDA_VISIBLE_DEVICES", "2", 1);
    OK(cuInit(0));
    OK(cuDeviceGetPCIBusId(id, sizeof id, 0));
    ck_assert_str_eq(id, "0000:12:00.0");
    FAILS(INVALID_DEVICE, cuDeviceGetPCIBusId(id, sizeof id, 1));
}
END_TEST

START_TEST(host_faults_on_device_memory)
{
    use_device(0);
    CUdeviceptr address = filled(1, 0);
    signal(SIGSEGV, SIG_DFL);
    *(volatile char *)(uintptr_t)address = 1;
}
END_TEST

START_TEST(address_returns_with_a_new_id)
{
    use_device(0);
    CUdeviceptr first = filled(100, 1), second;
    uint64_t id = ATTRIBUTE(BUFFER_ID, first);
    OK(cuMemFree(first));
    GIVES(0, ATTRIBUTE(MAPPED, first));
    OK(cuMemAlloc(&second, 400));
    GIVES(first, second);
    ck_assert(ATTRIBUTE(BUFFER_ID, second) != id);
    GIVES(0xA5A5A5A5, word_at(second));
    FAILS(INVALID_VALUE, cuMemcpyDtoH(&id, second + 396, sizeof id));
}
END_TEST

START_TEST(pool_and_managed_memory_have_no_handle)
{
    CUdeviceptr pool, managed;
    CUipcMemHandle handle;
    use_device(0);
    OK(cuMemAllocAsync(&pool, 64, NULL));
    OK(cuMemAllocManaged(&managed, 64, CU_MEM_ATTACH_GLOBAL));
    FAILS(INVALID_VALUE, cuIpcGetMemHandle(&handle, pool));
    FAILS(INVALID_VALUE, cuIpcGetMemHandle(&handle, managed));
    GIVES(0, ATTRIBUTE(CONTEXT, pool));
    GIVES(1, ATTRIBUTE(IS_MANAGED, managed));
    OK(launch_fill(NULL, managed, 16, 5));
    OK(cuMemFreeAsync(pool, NULL));
    OK(cuCtxSynchronize());
    GIVES(5, *(uint32_t *)(uintptr_t)managed);
    GIVES(1, emu_live_allocations());
}
END_TEST

START_TEST(chunks_of_a_reservation_join_up)
{
    const CUmemLocation here = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = here};
    CUdeviceptr base;
    use_device(0);
    OK(cuMemAddressReserve(&base, 6 * MIB, 0, 0, 0));
    for (size_t at = 0; at < 4 * MIB; at += 2 * MIB) {
        CUmemGenericAllocationHandle chunk;
        OK(cuMemCreate(&chunk, 2 * MIB, &properties, 0));
        OK(cuMemMap(base + at, 2 * MIB, 0, chunk, 0));
        OK(cuMemRelease(chunk));
    }
    FAILS(INVALID_VALUE, cuMemsetD8(base, 0, 1));
    OK(cuMemSetAccess(base, 4 * MIB, &(CUmemAccessDesc){here, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
                      1));
    OK(launch_fill(NULL, base, MIB, 7));
    GIVES(7, word_at(base + 2 * MIB - 2) >> 16);
    GIVES(6 * MIB, ATTRIBUTE(RANGE_SIZE, base + 3 * MIB));
    GIVES(0, ATTRIBUTE(MEMORY_TYPE, base + 5 * MIB));
    OK(cuMemUnmap(base, 4 * MIB));
    OK(cuMemAddressFree(base, 6 * MIB));
    GIVES(0, used_bytes());
}
END_TEST

static CUdeviceptr created(CUmemAllocationHandleType types)
{
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .requestedHandleTypes = types,
                                            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
    CUdeviceptr base;
    CUmemGenericAllocationHandle chunk;
    OK(cuMemAddressReserve(&base, 2 * MIB, 0, 0, 0));
    OK(cuMemCreate(&chunk, 2 * MIB, &properties, 0));
    OK(cuMemMap(base, 2 * MIB, 0, chunk, 0));
    return base;
}

static void expect_sharing(CUdeviceptr address, int legacy, CUmemoryPool pool, unsigned types)
{
    GIVES(legacy, ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE, address + 8));
    GIVES((uintptr_t)pool, ATTRIBUTE(MEMPOOL_HANDLE, address + 8));
    GIVES(types, ATTRIBUTE(ALLOWED_HANDLE_TYPES, address + 8));
}

START_TEST(attributes_say_how_memory_is_shared)
{
    static char pageable[64], registered[64];
    const CUmemAllocationHandleType descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemoryPool pools[2];
    CUdeviceptr address;
    void *pinned;
    setenv("EMU_DEVICES", "2", 1);
    for (int device = 1; device >= 0; device--) {
        use_device(device);
        OK(cuDeviceGetDefaultMemPool(&pools[device], device));
        OK(cuMemAllocAsync(&address, 64, NULL));
        expect_sharing(address, 0, pools[device], 0);
    }
    ck_assert(pools[0] && pools[1] && pools[0] != pools[1]);
    expect_sharing(filled(16, 0), 1, NULL, 0);
    expect_sharing(created(CU_MEM_HANDLE_TYPE_NONE), 0, NULL, 0);
    expect_sharing(created(descriptor), 0, NULL, descriptor);
    OK(cuMemAllocManaged(&address, 64, CU_MEM_ATTACH_GLOBAL));
    expect_sharing(address, 0, NULL, 0);
    OK(cuMemAllocHost(&pinned, 64));
    expect_sharing((uintptr_t)pinned, 0, NULL, 0);
    OK(cuMemHostRegister(registered, sizeof registered, 0));
    expect_sharing((uintptr_t)registered, 0, NULL, 0);
    expect_sharing((uintptr_t)pageable, 0, NULL, 0);
}
END_TEST

/* As on a real driver, the CPU's pages at a device address have nothing to do with the GPU's. */
START_TEST(mprotect_does_not_show_device_bytes)
{
    use_device(0);
    CUdeviceptr address = filled(MIB / 4, 7);
    uint32_t *words = (uint32_t *)(uintptr_t)address;
    OK(mprotect(words, MIB, PROT_READ | PROT_WRITE));
    GIVES(0, words[0]);
    words[0] = 1;
    GIVES(7, word_at(address));
}
END_TEST

START_TEST(registrations_are_exact)
{
    static char host[256];
    use_device(0);
    OK(cuMemHostRegister(host, 128, 0));
    FAILS(HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister(host + 64, 128, 0));
    FAILS(INVALID_VALUE, cuMemcpyDtoH(host, filled(64, 0), sizeof host));
    OK(cuMemHostUnregister(host));
    FAILS(HOST_MEMORY_NOT_REGISTERED, cuMemHostUnregister(host));
}
END_TEST

START_TEST(reset_takes_everything)
{
    static char host[64];
    unsigned long long before, after;
    CUcontext context = use_device(0);
    CUdeviceptr address = filled(1, 0);
    new_stream(0);
    OK(cuMemHostRegister(host, sizeof host, 0));
    OK(cuCtxGetId(context, &before));
    OK(cuDevicePrimaryCtxReset(0));
    FAILS(CONTEXT_IS_DESTROYED, cuMemAlloc(&address, 4));
    ck_assert(use_device(0) == context);
    OK(cuCtxGetId(context, &after));
    ck_assert(after != before);
    GIVES(0, emu_live_allocations() + emu_live_streams() + emu_live_registrations());
}
END_TEST

START_TEST(holds_many_and_huge_allocations)
{
    CUdeviceptr address;
    use_device(0);
    for (int i = 0; i < 4000; i++)
        OK(cuMemAlloc(&address, 100));
    OK(cuMemAlloc(&address, 20480 * MIB));
    OK(launch_fill(NULL, address + 20479 * MIB, 1, 9));
    GIVES(9, word_at(address + 20479 * MIB));
    FAILS(OUT_OF_MEMORY, cuMemAlloc(&address, 20480 * MIB));
}
END_TEST

static CUdeviceptr export_value(uint32_t value)
{
    CUdeviceptr address = filled(MIB / 4, value);
    OK(cuIpcGetMemHandle(mailbox(), address));
    return address;
}

static CUresult open_offer(CUdeviceptr *address)
{
    return cuIpcOpenMemHandle(address, *(CUipcMemHandle *)mailbox(), LAZY);
}

static void own_and_replace(void)
{
    CUdeviceptr address = export_value(1), own;
    FAILS(INVALID_CONTEXT, open_offer(&own));
    meet();
    meet();
    OK(cuMemFree(address));
    GIVES(MIB, used_bytes());
    export_value(2);
    meet();
    meet();
    GIVES(MIB, used_bytes());
}

static void map_and_remap(void)
{
    CUdeviceptr first, second;
    meet();
    OK(open_offer(&first));
    OK(open_offer(&second));
    GIVES(first, second);
    expect_sharing(first, 0, NULL, 0);
    OK(cuIpcCloseMemHandle(first));
    meet();
    meet();
    GIVES(1, word_at(first));
    FAILS(ALREADY_MAPPED, open_offer(&second));
    OK(cuIpcCloseMemHandle(first));
    OK(open_offer(&second));
    GIVES(2, word_at(second));
    meet();
}

START_TEST(a_mapping_outlives_its_allocation)
{
    int rank = fork_ranks(2);
    use_device(0);
    if (rank == 0)
        own_and_replace();
    else
        map_and_remap();
    join_ranks();
}
END_TEST

START_TEST(mapping_across_devices_needs_peer_access)
{
    static const struct {
        const char *peers, *visible;
        CUresult result;
    } cases[] = {{"1", "1,0", CUDA_SUCCESS},
                 {"0", "1,0", CUDA_ERROR_PEER_ACCESS_UNSUPPORTED},
                 {"1", "1", CUDA_ERROR_INVALID_VALUE}};
    CUdeviceptr address;
    int rank = fork_ranks(2);
    setenv("EMU_DEVICES", "2", 1);
    setenv("EMU_PEER_ACCESS", cases[_i].peers, 1);
    setenv("CUDA_VISIBLE_DEVICES", rank == 0 ? "0" : cases[_i].visible, 1);
    use_device(0);
    if (rank == 0)
        export_value(1);
    meet();
    if (rank == 1)
        GIVES(cases[_i].result, open_offer(&address));
    meet();
    join_ranks();
}
END_TEST

START_TEST(killed_ranks_return_their_memory)
{
    const int ranks = 64;
    int rank = fork_ranks(ranks);
    CUdeviceptr address;
    use_device(0);
    OK(cuMemAlloc(&address, MIB));
    meet();
    GIVES((size_t)ranks * MIB, used_bytes());
    meet();
    if (rank != 0)
        raise(SIGKILL);
    while (wait(NULL) > 0)
        continue;
    GIVES(MIB, used_bytes());
}
END_TEST

START_TEST(a_forked_child_has_no_cuda)
{
    use_device(0);
    CUdeviceptr address = filled(1, 3);
    if (fork_ranks(2) == 1)
        FAILS(NOT_INITIALIZED, cuMemFree(address));
    join_ranks();
    GIVES(3, word_at(address));
}
END_TEST

START_TEST(failures_come_when_asked)
{
    CUdeviceptr address;
    setenv("EMU_FAIL", "cuMemAlloc:2", 1);
    use_device(0);
    OK(cuMemAlloc(&address, 4));
    FAILS(OUT_OF_MEMORY, cuMemAlloc(&address, 4));
    OK(cuMemAlloc(&address, 4));
    emu_fail_set("any:2+");
    OK(cuCtxSynchronize());
    FAILS(UNKNOWN, cuCtxSynchronize());
    FAILS(UNKNOWN, cuMemsetD8(address, 0, 1));
    OK(cuMemFree(address));
    setenv("EMU_FAIL_CALLER", "no-such-library", 1);
    OK(cuCtxSynchronize());
    GIVES(3, emu_failures_injected());
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("memory");
    tcase_add_test(cases, needs_init_and_a_context);
    tcase_add_test(cases, devices_can_be_hidden);
    tcase_add_test_raise_signal(cases, host_faults_on_device_memory, SIGSEGV);
    tcase_add_test(cases, address_returns_with_a_new_id);
    tcase_add_test(cases, pool_and_managed_memory_have_no_handle);
    tcase_add_test(cases, chunks_of_a_reservation_join_up);
    tcase_add_test(cases, attributes_say_how_memory_is_shared);
    tcase_add_test(cases, mprotect_does_not_show_device_bytes);
    tcase_add_test(cases, registrations_are_exact);
    tcase_add_test(cases, reset_takes_everything);
    tcase_add_test(cases, holds_many_and_huge_allocations);
    tcase_add_test(cases, a_mapping_outlives_its_allocation);
    tcase_add_loop_test(cases, mapping_across_devices_needs_peer_access, 0, 3);
    tcase_add_test(cases, killed_ranks_return_their_memory);
    tcase_add_test(cases, a_forked_child_has_no_cuda);
    tcase_add_test(cases, failures_come_when_asked);
    return run_cases("emu", cases);
}
