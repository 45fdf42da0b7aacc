#include "backend/backend.h"

const gpmpi_backend_ops *const gpmpi_backends[GPMPI_BACKENDS] = {
#define X(id, name) [GPMPI_BACKEND_##id] = &gpmpi_##name##_ops,
    GPMPI_BACKEND_LIST(X)
#undef X
};

void gpmpi_backends_finish(void)
{
    for (int backend = 0; backend < GPMPI_BACKENDS; backend++)
        if (gpmpi_backends[backend] && gpmpi_backends[backend]->finish)
            gpmpi_backends[backend]->finish();
}
