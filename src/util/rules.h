/* What the user has said about routes. It must be equal on all ranks. */
#ifndef GPMPI_UTIL_RULES_H
#define GPMPI_UTIL_RULES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/names.h"
#include "util/text.h"

/* Limits, far above real use. */
#define GPMPI_RULES_MAX 4096
#define GPMPI_RULES_FILE_BYTES (1 << 20)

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

/* Starts as all zeros; its owner frees `items`, even after a failure. */
typedef struct gpmpi_rule_list {
    gpmpi_rule *items;
    size_t count;
} gpmpi_rule_list;

/* These append the rules in a text or a file. On bad input they return false, with the line and
 * what is accepted in `why`. */
bool gpmpi_rules_parse(gpmpi_rule_list *list, gpmpi_text text, gpmpi_message *why);
bool gpmpi_rules_read(gpmpi_rule_list *list, const char *path, gpmpi_message *why);

/* Reads "direct", "nccl" or "staged". */
bool gpmpi_rules_backend(gpmpi_text text, gpmpi_backend *backend);

/* Reads a collective's name, such as "allreduce" or "MPI_Allreduce". */
bool gpmpi_rules_collective(gpmpi_text text, gpmpi_kind *coll, gpmpi_message *why);

/* Equal for policies that say the same, however they were spelled. */
uint64_t gpmpi_policy_hash(const gpmpi_policy *policy);

#endif
