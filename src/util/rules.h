/* What the user has said about routes. It must be equal on all ranks. */
#ifndef GPMPI_UTIL_RULES_H
#define GPMPI_UTIL_RULES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/names.h"

typedef struct gpmpi_rule {
    uint32_t colls;    /* bit `kind` is set for each collective that it covers */
    uint64_t from, to; /* bytes: from <= size < to */
    gpmpi_backend backend;
} gpmpi_rule;

typedef struct gpmpi_policy {
    gpmpi_backend backend; /* GPMPI_BACKEND; GPMPI_BACKEND_HOST stands for auto */
    bool nccl_nonblocking;
    const gpmpi_rule *rules; /* the first that matches wins: GPMPI_TUNE's, then the file's */
    size_t rule_count;
} gpmpi_policy;

/* Equal for policies that say the same, however they were spelled. */
uint64_t gpmpi_policy_hash(const gpmpi_policy *policy);

#endif
