/* `staged` serves every call, and so ends every fallback. */
#include "backend/backend.h"

gpmpi_reason gpmpi_staged_supports(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    (void)policy;
    (void)facts;
    return GPMPI_WHY_NONE;
}
