/* `staged` serves every call, so it is always the last fallback. */
#include "backend/backend.h"

gpmpi_reason gpmpi_staged_supports(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    (void)policy;
    (void)facts;
    return GPMPI_WHY_NONE;
}
