/* Tuning rules, with which the user chooses a backend by collective and size, as in
 * "allreduce:0-64K:staged". This module parses them; src/select applies them. */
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
    uint32_t
        colls; /* bit `kind` is set for each collective that it covers; GPMPI_SEND's is "p2p" */
    uint64_t from, to; /* bytes: from <= size < to */
    gpmpi_backend backend;
} gpmpi_rule;

/* GPMPI_TRIAL: what makes gpmpi drop a route between GPUs that it has tried. */
typedef enum gpmpi_trial {
    GPMPI_TRIAL_SPEED, /* a failure, wrong bytes, or being far slower than another route */
    GPMPI_TRIAL_BYTES, /* a failure or wrong bytes */
    GPMPI_TRIAL_OFF
} gpmpi_trial;

/* All the settings that affect a call's route. They must be equal on all ranks. */
typedef struct gpmpi_policy {
    gpmpi_backend backend; /* GPMPI_BACKEND; GPMPI_BACKEND_HOST stands for auto */
    bool nccl_nonblocking;
    gpmpi_trial trial;
    const gpmpi_rule *rules; /* the first that matches wins: GPMPI_TUNE's, then the file's */
    size_t rule_count;
} gpmpi_policy;

/* A growing array of rules. Start it zeroed, and free `items` afterwards, even after a failure. */
typedef struct gpmpi_rule_list {
    gpmpi_rule *items;
    size_t count;
} gpmpi_rule_list;

/* These two append the rules in a text or a file to `list`. On bad input they return false, and
 * `why` gives the line and the accepted syntax. The rules before the bad one stay in the list. */
bool gpmpi_rules_parse(gpmpi_rule_list *list, gpmpi_text text, gpmpi_message *why);
bool gpmpi_rules_read(gpmpi_rule_list *list, const char *path, gpmpi_message *why);

/* Parses "direct", "nccl", "native" or "staged". Returns false, with `backend` unchanged, for other
 * text. */
bool gpmpi_rules_backend(gpmpi_text text, gpmpi_backend *backend);

/* Parses a collective's name, such as "allreduce" or "MPI_Allreduce". For other text it returns
 * false, and `why` suggests the nearest name. */
bool gpmpi_rules_collective(gpmpi_text text, gpmpi_kind *coll, gpmpi_message *why);

/* Returns a hash with which ranks compare their policies. Two spellings of the same policy have the
 * same hash. */
uint64_t gpmpi_policy_hash(const gpmpi_policy *policy);

#endif
