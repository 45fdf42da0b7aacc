/* The printed names of kinds, forms, backends and reasons. */
#include "util/names.h"

#include <pthread.h>
#include <stdio.h>

static const char *const kinds[GPMPI_KINDS] = {
#define X(id, name) name,
    GPMPI_COLL_LIST(X) GPMPI_P2P_LIST(X)
#undef X
};

static const struct {
    const char *name, *meaning, *cure;
} reasons[GPMPI_REASONS] = {
#define X(id, name, meaning, cure) {name, meaning, cure},
    GPMPI_REASON_LIST(X)
#undef X
};

static char mpi_names[GPMPI_KINDS][GPMPI_FORMS][40];

static void spell_mpi_names(void)
{
    const size_t size = sizeof mpi_names[0][0];
    for (int kind = 0; kind < GPMPI_KINDS; kind++) {
        const char *name = kinds[kind];
        const int capital = name[0] - 'a' + 'A';
        snprintf(mpi_names[kind][GPMPI_BLOCKING], size, "MPI_%c%s", capital, name + 1);
        if (kind == GPMPI_FILE_READ || kind == GPMPI_FILE_WRITE)
            snprintf(mpi_names[kind][GPMPI_NONBLOCKING], size, "MPI_File_i%s",
                     name + sizeof "file");
        else
            snprintf(mpi_names[kind][GPMPI_NONBLOCKING], size, "MPI_I%s", name);
        snprintf(mpi_names[kind][GPMPI_PERSISTENT], size, "MPI_%c%s_init", capital, name + 1);
    }
}

const char *gpmpi_kind_name(gpmpi_kind kind)
{
    return kinds[kind];
}

const char *gpmpi_kind_mpi_name(gpmpi_kind kind, gpmpi_form form)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, spell_mpi_names);
    return mpi_names[kind][form];
}

const char *gpmpi_form_name(gpmpi_form form)
{
    static const char *const forms[GPMPI_FORMS] = {"blocking", "nonblocking", "persistent"};
    return forms[form];
}

const char *gpmpi_backend_name(gpmpi_backend backend)
{
    static const char *const backends[GPMPI_BACKENDS] = {"host", "direct", "nccl", "staged",
                                                         "native"};
    return (unsigned)backend < GPMPI_BACKENDS ? backends[backend] : NULL;
}

const char *gpmpi_reason_name(gpmpi_reason reason)
{
    return reasons[reason].name;
}

const char *gpmpi_reason_meaning(gpmpi_reason reason)
{
    return reasons[reason].meaning;
}

const char *gpmpi_reason_cure(gpmpi_reason reason)
{
    return reasons[reason].cure;
}
