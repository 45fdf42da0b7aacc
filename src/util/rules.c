/* Parses tuning rules from text and files, and hashes a policy. */
#include "util/rules.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/units.h"

_Static_assert(GPMPI_SEND < 32, "a rule has one bit for each collective, and one for messages");

#define ALL_COLLS ((UINT32_C(1) << GPMPI_COLLS) - 1)
#define MESSAGES (UINT32_C(1) << GPMPI_SEND)
#define LIST_STEP 64

bool gpmpi_rules_backend(gpmpi_text text, gpmpi_backend *backend)
{
    for (gpmpi_backend each = GPMPI_BACKEND_DIRECT; each < GPMPI_BACKENDS; each++) {
        if (gpmpi_text_is(text, gpmpi_backend_name(each))) {
            *backend = each;
            return true;
        }
    }
    return false;
}

static const char *nearest_collective(gpmpi_text name)
{
    const char *best = gpmpi_kind_name(GPMPI_BCAST);
    for (gpmpi_kind each = GPMPI_BCAST; each < GPMPI_COLLS; each++)
        if (gpmpi_text_distance(name, gpmpi_kind_name(each)) < gpmpi_text_distance(name, best))
            best = gpmpi_kind_name(each);
    return best;
}

bool gpmpi_rules_collective(gpmpi_text text, gpmpi_kind *coll, gpmpi_message *why)
{
    gpmpi_text name = text;
    gpmpi_text_drop_prefix(&name, "MPI_");
    for (gpmpi_kind each = GPMPI_BCAST; each < GPMPI_COLLS; each++) {
        if (gpmpi_text_is(name, gpmpi_kind_name(each))) {
            *coll = each;
            return true;
        }
    }
    return gpmpi_message_add(why, "%s is not the name of a blocking collective (the nearest is %s)",
                             gpmpi_text_quote(text).text, nearest_collective(name));
}

/* Whether `name` is one of the ways in which a user might spell "p2p". */
static bool names_a_message(gpmpi_text name)
{
    static const char *const names[] = {"send",  "recv",  "sendrecv",      "isend",
                                        "irecv", "pt2pt", "point-to-point"};
    gpmpi_text_drop_prefix(&name, "MPI_");
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (gpmpi_text_is(name, names[i]))
            return true;
    return false;
}

static bool parse_collectives(gpmpi_text names, uint32_t *colls, gpmpi_message *why)
{
    for (char comma = ','; comma;) {
        const gpmpi_text name = gpmpi_text_cut(&names, ",", &comma);
        gpmpi_kind coll = GPMPI_BCAST;
        if (gpmpi_text_is(name, "all"))
            *colls |= ALL_COLLS;
        else if (gpmpi_text_is(name, "p2p"))
            *colls |= MESSAGES;
        else if (names_a_message(name))
            return gpmpi_message_add(
                why, "%s is not the name of a blocking collective (for messages, write p2p)",
                gpmpi_text_quote(name).text);
        else if (gpmpi_rules_collective(name, &coll, why))
            *colls |= UINT32_C(1) << coll;
        else
            return false;
    }
    return true;
}

static bool parse_range(gpmpi_text range, gpmpi_rule *rule, gpmpi_message *why)
{
    gpmpi_text to = range;
    const gpmpi_text from = gpmpi_text_cut(&to, "-", NULL);
    if (!gpmpi_units_read_size(from, &rule->from) ||
        !gpmpi_units_read_size(gpmpi_text_trim(to), &rule->to))
        return gpmpi_message_add(why, "%s is not a range of sizes, such as 0-4096 or 1.5M-inf",
                                 gpmpi_text_quote(range).text);
    if (rule->from >= rule->to)
        return gpmpi_message_add(why, "the range %s is empty, as it means from <= size < to",
                                 gpmpi_text_quote(range).text);
    return true;
}

static bool parse_rule(gpmpi_text text, gpmpi_rule *rule, gpmpi_message *why)
{
    char colon = '\0';
    gpmpi_text rest = text;
    const gpmpi_text names = gpmpi_text_cut(&rest, ":", NULL);
    const gpmpi_text range = gpmpi_text_cut(&rest, ":", &colon);
    const gpmpi_text backend = gpmpi_text_trim(rest);

    if (!colon || memchr(backend.start, ':', backend.length))
        return gpmpi_message_add(why, "%s does not have three fields", gpmpi_text_quote(text).text);
    if (!parse_collectives(names, &rule->colls, why) || !parse_range(range, rule, why))
        return false;
    if (!gpmpi_rules_backend(backend, &rule->backend))
        return gpmpi_message_add(why, "the backend %s is not direct, nccl, native or staged",
                                 gpmpi_text_quote(backend).text);
    if (rule->backend == GPMPI_BACKEND_NCCL && (rule->colls & MESSAGES))
        return gpmpi_message_add(why,
                                 "nccl carries no messages, so p2p takes direct, native or staged");
    return true;
}

static bool append(gpmpi_rule_list *list, const gpmpi_rule *rule, gpmpi_message *why)
{
    if (list->count == GPMPI_RULES_MAX)
        return gpmpi_message_add(why, "there are more than %d rules", GPMPI_RULES_MAX);
    if (list->count % LIST_STEP == 0) {
        gpmpi_rule *items = realloc(list->items, (list->count + LIST_STEP) * sizeof *items);
        if (!items)
            return gpmpi_message_add(why, "out of memory");
        list->items = items;
    }
    list->items[list->count++] = *rule;
    return true;
}

static bool parse_line(gpmpi_rule_list *list, gpmpi_text line, gpmpi_message *why)
{
    gpmpi_text rest = gpmpi_text_cut(&line, "#", NULL);
    while (rest.length > 0) {
        const gpmpi_text text = gpmpi_text_cut(&rest, ";", NULL);
        gpmpi_rule rule = {0};
        if (text.length == 0)
            continue;
        if (!parse_rule(text, &rule, why))
            return gpmpi_message_add(why, "; a rule is collective:from-to:backend, such as "
                                          "allreduce:0-64K:staged or all:1M-inf:nccl");
        if (!append(list, &rule, why))
            return false;
    }
    return true;
}

bool gpmpi_rules_parse(gpmpi_rule_list *list, gpmpi_text text, gpmpi_message *why)
{
    if (memchr(text.start, '\0', text.length))
        return gpmpi_message_add(why, "it is binary or UTF-16; save it as plain text in UTF-8");
    for (size_t number = 1; text.length > 0; number++) {
        char ending = '\0';
        gpmpi_message fault = {0};
        const gpmpi_text line = gpmpi_text_cut(&text, "\r\n", &ending);
        if (ending == '\r')
            gpmpi_text_drop_prefix(&text, "\n");
        if (!parse_line(list, line, &fault))
            return gpmpi_message_add(why, "line %zu: %s", number, fault.text);
    }
    return true;
}

/* `buffer` has one byte more than the limit, to notice a file that passes it. */
static bool read_whole(int file, char *buffer, size_t *length, gpmpi_message *why)
{
    struct stat status;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode))
        return gpmpi_message_add(why, "it is not a regular file");
    while (*length <= GPMPI_RULES_FILE_BYTES) {
        const ssize_t got = read(file, buffer + *length, GPMPI_RULES_FILE_BYTES + 1 - *length);
        if (got == 0)
            return true;
        if (got > 0)
            *length += (size_t)got;
        else if (errno != EINTR)
            return gpmpi_message_add(why, "cannot read it: %s", strerror(errno));
    }
    return gpmpi_message_add(why, "it is larger than the limit of %s",
                             gpmpi_units_volume(GPMPI_RULES_FILE_BYTES).text);
}

bool gpmpi_rules_read(gpmpi_rule_list *list, const char *path, gpmpi_message *why)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return gpmpi_message_add(why, "cannot open it: %s; every rank must be able to read it",
                                 strerror(errno));
    char *buffer = malloc(GPMPI_RULES_FILE_BYTES + 1);
    size_t length = 0;
    const bool good = buffer ? read_whole(file, buffer, &length, why) &&
                                   gpmpi_rules_parse(list, (gpmpi_text){buffer, length}, why)
                             : gpmpi_message_add(why, "out of memory");
    free(buffer);
    close(file);
    return good;
}

/* FNV-1a over the value's eight bytes, lowest first. */
static uint64_t mix(uint64_t hash, uint64_t value)
{
    for (int shift = 0; shift < 64; shift += 8)
        hash = (hash ^ ((value >> shift) & 0xff)) * UINT64_C(0x100000001b3);
    return hash;
}

uint64_t gpmpi_policy_hash(const gpmpi_policy *policy)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    hash = mix(mix(mix(hash, policy->backend), policy->nccl_nonblocking), policy->trial);
    /* Hash the rules of each collective in turn. Then a rule for "a,b" equals two separate rules,
     * and the order of rules for different collectives does not matter. */
    for (unsigned coll = 0; coll <= GPMPI_SEND; coll++) {
        for (size_t i = 0; i < policy->rule_count; i++) {
            const gpmpi_rule *rule = &policy->rules[i];
            if (rule->colls >> coll & 1)
                hash = mix(mix(mix(mix(hash, coll), rule->from), rule->to), rule->backend);
        }
    }
    return hash;
}
