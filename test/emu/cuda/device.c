/* Which devices there are, and what they say about themselves. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "link.h"

/* Early versions of CUDA 12 have no name for it. */
#define ATTRIBUTE_MPS_ENABLED 133

static int gpus[EMU_MAX_DEVICES];
static int visible;
static bool peer_access;
static uint64_t memory;

/* As in CUDA, the list ends at its first invalid entry, and a repeated one spoils it all. */
static CUresult read_visible(const char *list, long present)
{
    for (;;) {
        char *end;
        long gpu = strtol(list, &end, 10);
        if (end == list || gpu < 0 || gpu >= present)
            return CUDA_SUCCESS;
        if (emu_device_of_gpu((int)gpu) >= 0)
            return CUDA_ERROR_INVALID_DEVICE;
        gpus[visible++] = (int)gpu;
        if (*end != ',')
            return CUDA_SUCCESS;
        list = end + 1;
    }
}

CUresult emu_device_discover(void)
{
    uint64_t present = emu_env_number("EMU_DEVICES", 1);
    if (present > EMU_MAX_DEVICES)
        emu_die("EMU_DEVICES is at most %d", EMU_MAX_DEVICES);
    peer_access = emu_env_number("EMU_PEER_ACCESS", 1) != 0;
    memory = emu_env_number("EMU_MEMORY", UINT64_C(32) << 30);
    emu_link_discover((int)present);
    visible = 0;
    CUresult result = CUDA_SUCCESS;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (list)
        result = read_visible(list, (long)present);
    else
        for (; visible < (int)present; visible++)
            gpus[visible] = visible;
    return visible ? result : CUDA_ERROR_NO_DEVICE;
}

bool emu_device_valid(CUdevice device)
{
    return device >= 0 && device < visible;
}

int emu_device_gpu(CUdevice device)
{
    return gpus[device];
}

CUdevice emu_device_of_gpu(int gpu)
{
    for (CUdevice device = 0; device < visible; device++)
        if (gpus[device] == gpu)
            return device;
    return -1;
}

bool emu_device_peers(CUdevice a, CUdevice b)
{
    return peer_access && a != b;
}

uint64_t emu_device_memory(void)
{
    return memory;
}

static int pci_bus(CUdevice device)
{
    return 0x10 + gpus[device];
}

/* An H100's, but with few multiprocessors: a host kernel runs its blocks one after another. */
static int attribute_of(CUdevice_attribute attribute, CUdevice device)
{
    if (attribute == ATTRIBUTE_MPS_ENABLED)
        return emu_env_number("EMU_MPS", 0) != 0;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return 4;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return 9;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
        return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
        return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
        return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
        return UINT16_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
        return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
        return 50 << 20;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return pci_bus(device);
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        return 1;
    default:
        return 0;
    }
}

typedef enum fact {
    NAME,
    PCI_ID,
    UUID,
} fact;

static CUresult describe(fact wanted, CUdevice device, char *text, int size)
{
    if (!emu_device_valid(device))
        return CUDA_ERROR_INVALID_DEVICE;
    if (!text || size <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (wanted == NAME)
        (void)snprintf(text, (size_t)size, "Stand-in GPU");
    else if (wanted == PCI_ID)
        (void)snprintf(text, (size_t)size, "0000:%02X:00.0", (unsigned)pci_bus(device));
    else
        (void)snprintf(text, (size_t)size, "stand-in-gpu-%02d", gpus[device]);
    return CUDA_SUCCESS;
}

#define GIVE_ABOUT(device, out, value)                                                             \
    (emu_device_valid(device) ? EMU_GIVE(out, value) : CUDA_ERROR_INVALID_DEVICE)

CUresult cuDeviceGetCount(int *count)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(EMU_GIVE(count, visible)) : emu_refusal();
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(GIVE_ABOUT(ordinal, device, ordinal)) : emu_refusal();
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(GIVE_ABOUT(device, bytes, memory)) : emu_refusal();
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    return EMU_ENTER(EMU_INIT)
               ? emu_leave(GIVE_ABOUT(device, value, attribute_of(attribute, device)))
               : emu_refusal();
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(describe(NAME, device, name, size)) : emu_refusal();
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(describe(PCI_ID, device, id, size)) : emu_refusal();
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(describe(UUID, device, (char *)uuid, sizeof *uuid))
                               : emu_refusal();
}

static CUresult can_access(int *can, CUdevice device, CUdevice peer)
{
    if (!emu_device_valid(peer))
        return CUDA_ERROR_INVALID_DEVICE;
    return GIVE_ABOUT(device, can, emu_device_peers(device, peer));
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(can_access(can, device, peer)) : emu_refusal();
}

/* CUDA 12 calls this name; CUDA 13 renames it to the one above. */
#undef cuDeviceGetUuid
__attribute__((visibility("default"), alias("cuDeviceGetUuid_v2"))) CUresult
cuDeviceGetUuid(CUuuid *uuid, CUdevice device);
