#include "backend/nccl/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"

#define SONAME "libnccl.so.2"
#define OLDEST 21800
#define FIRST_WITH_ALLTOALL 22800

/* Older NCCL headers declare ncclBfloat16 only for C++. */
#define BFLOAT16 ((ncclDataType_t)9)

gpmpi_nccl_library gpmpi_nccl;

static char failure[512];

static void *find(void *handle, const char *name)
{
    void *symbol = dlsym(handle, name);
    if (!symbol && failure[0] == '\0')
        (void)snprintf(failure, sizeof failure, SONAME " has no %s", name);
    return symbol;
}

#define FIND(name) gpmpi_nccl.name = (__typeof__(gpmpi_nccl.name))find(handle, #name);

static void load(void)
{
    int version = 0;
    /* Prefer the NCCL that the application has already loaded. */
    void *handle = dlopen(SONAME, RTLD_NOW | RTLD_NOLOAD);
    if (!handle)
        handle = dlopen(SONAME, RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        (void)snprintf(failure, sizeof failure, "%s", dlerror());
        return;
    }
    GPMPI_NCCL_LIST(FIND)
    if (gpmpi_nccl.ncclGetVersion)
        (void)gpmpi_nccl.ncclGetVersion(&version);
    if (version < OLDEST)
        (void)snprintf(failure, sizeof failure, SONAME " has version code %d, older than 2.18",
                       version);
    if (version >= FIRST_WITH_ALLTOALL) {
        FIND(ncclAlltoAll)
        FIND(ncclGather)
        FIND(ncclScatter)
    }
    gpmpi_nccl.version = version;
    GPMPI_INFO("loaded NCCL with version code %d", version);
}

const char *gpmpi_nccl_load(void)
{
    static bool tried;
    if (!tried)
        load();
    tried = true;
    return failure[0] != '\0' ? failure : NULL;
}

bool gpmpi_nccl_variable_is_on(const char *name, bool by_default)
{
    const char *value = getenv(name);
    return value && value[0] != '\0' ? strcmp(value, "0") != 0 : by_default;
}

#define ARITHMETIC(suffix, type, width)                                                            \
    [GPMPI_KERNEL_sum_##suffix] = {type, ncclSum, width},                                          \
    [GPMPI_KERNEL_prod_##suffix] = {type, ncclProd, width}
#define MIN_MAX(suffix, type, width)                                                               \
    [GPMPI_KERNEL_min_##suffix] = {type, ncclMin, width},                                          \
    [GPMPI_KERNEL_max_##suffix] = {type, ncclMax, width}

/* The table leaves out floating-point minimum and maximum, because NCCL's drop a NaN that gpmpi's
 * kernels keep. */
gpmpi_reduction gpmpi_nccl_reduction(gpmpi_kernel kernel)
{
    static const gpmpi_reduction table[GPMPI_KERNELS + 1] = {
        ARITHMETIC(u8, ncclUint8, 1),    ARITHMETIC(u32, ncclUint32, 4),
        ARITHMETIC(u64, ncclUint64, 8),  ARITHMETIC(f16, ncclFloat16, 2),
        ARITHMETIC(bf16, BFLOAT16, 2),   ARITHMETIC(f32, ncclFloat32, 4),
        ARITHMETIC(f64, ncclFloat64, 8), MIN_MAX(u8, ncclUint8, 1),
        MIN_MAX(u32, ncclUint32, 4),     MIN_MAX(u64, ncclUint64, 8),
        MIN_MAX(i8, ncclInt8, 1),        MIN_MAX(i32, ncclInt32, 4),
        MIN_MAX(i64, ncclInt64, 8)};
    return table[kernel];
}
