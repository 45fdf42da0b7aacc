/* The life of streams, events, modules and functions, which ends with their context's. */
#include "driver.h"

static emu_handle *handles;

void *emu_handle_new(size_t bytes, const char *kind, long *count)
{
    emu_handle *handle = emu_record_keep(emu_new(bytes));
    *handle = (emu_handle){.next = handles, .kind = kind, .context = emu_context_current()};
    handle->count = count;
    handles = handle;
    if (count)
        ++*count;
    return handle;
}

void emu_handle_kill(emu_handle *handle)
{
    if (!handle->dead && handle->count)
        --*handle->count;
    handle->dead = true;
}

void emu_handle_kill_all(CUcontext context)
{
    for (emu_handle *handle = handles; handle; handle = handle->next)
        if (handle->context == context)
            emu_handle_kill(handle);
}

bool emu_handle_check(const void *object)
{
    const emu_handle *handle = object;
    if (handle && handle->dead)
        emu_die("%s was given a dead %s: it, or its context, has been destroyed or reset",
                emu_function(), handle->kind);
    return handle != NULL;
}
