#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../fuzz/rules.h"
#include "util/rules.h"
#include "util_support.h"

#define BIT(coll) (UINT32_C(1) << (coll))

static gpmpi_rule_list list;
static gpmpi_message why;

static bool parse(const char *text)
{
    free(list.items);
    list = (gpmpi_rule_list){0};
    why = (gpmpi_message){0};
    return gpmpi_rules_parse(&list, gpmpi_text_of(text), &why);
}

static uint64_t hash_of(const char *text)
{
    ck_assert_msg(parse(text), "%s", why.text);
    return gpmpi_policy_hash(&(gpmpi_policy){.rules = list.items, .rule_count = list.count});
}

static void assert_rule(size_t i, uint32_t colls, uint64_t from, uint64_t to, gpmpi_backend backend)
{
    ck_assert_uint_eq(list.items[i].colls, colls);
    ck_assert_uint_eq(list.items[i].from, from);
    ck_assert_uint_eq(list.items[i].to, to);
    ck_assert_int_eq(list.items[i].backend, backend);
}

static const char *const spellings[] = {
    "reduce_scatter:0-64K:staged;all:1M-inf:nccl",
    "REDUCE_SCATTER:0-64k:Staged;ALL:1m-Inf:NCCL;",
    "  reduce-scatter : 0 - 64 KiB : staged ;; all : 1 MB - inf : nccl ; ",
    "MPI_Reduce_scatter:0B-65536:staged\nall:1024KB-infinity:nccl\n",
    "\xef\xbb\xbf# a; b:c\r\n\r\n\treduce_scatter:0-64K:staged # small\r\nall:1M-inf:nccl;\r\n",
    "reduce_scatter:0-64K:staged\rall:1M-inf:nccl\r",
    "\xef\xbb\xbfreduce_scatter:0-64K:staged\n\xef\xbb\xbf all:1\xc2\xa0M-inf:nccl",
};

START_TEST(spellings_give_the_same_rules)
{
    ck_assert_msg(parse(spellings[_i]), "%s", why.text);
    ck_assert_uint_eq(list.count, 2);
    assert_rule(0, BIT(GPMPI_REDUCE_SCATTER), 0, 65536, GPMPI_BACKEND_STAGED);
    assert_rule(1, BIT(GPMPI_COLLS) - 1, 1 << 20, UINT64_MAX, GPMPI_BACKEND_NCCL);
}
END_TEST

static const char *const faults[][2] = {
    {"allreduce", "line 1: \"allreduce\" does not have three fields"},
    {"bcast:0-1:nccl all:1-2:nccl", "three fields"},
    {"\r\n# x\n\ralreduce:0-1:nccl", "line 4: \"alreduce\" is not the name"},
    {"iallreduce:0-1:nccl", "the nearest is allreduce"},
    {"send:0-1:staged", "\"send\" is not the name"},
    {"bcast,:0-1:nccl", "\"\" is not the name"},
    {"bcast:64K:nccl", "\"64K\" is not a range"},
    {"bcast:-64K:nccl", "\"-64K\" is not a range"},
    {"bcast:0-1,5M:nccl", "\"0-1,5M\" is not a range"},
    {"bcast:1M-1024K:nccl", "is empty"},
    {"bcast:0-1:host", "\"host\" is not direct, nccl, native or staged"},
};

START_TEST(faults_are_named)
{
    ck_assert(!parse(faults[_i][0]));
    ASSERT_HAS(why.text, faults[_i][1]);
    ASSERT_HAS(why.text, "collective:from-to:backend");
}
END_TEST

START_TEST(reads_the_sample_file)
{
    ck_assert(gpmpi_rules_read(&list, data_path("sample.rules"), &why));
    ck_assert_uint_eq(list.count, 4);
    assert_rule(0, BIT(GPMPI_ALLREDUCE) | BIT(GPMPI_REDUCE), 0, 65536, GPMPI_BACKEND_STAGED);
    assert_rule(1, BIT(GPMPI_ALLREDUCE), 65536, 1572864, GPMPI_BACKEND_DIRECT);
}
END_TEST

static void assert_refused(const char *path, const char *part)
{
    why = (gpmpi_message){0};
    ck_assert(!gpmpi_rules_read(&list, path, &why));
    ASSERT_HAS(why.text, part);
}

START_TEST(refuses_what_is_not_a_rules_file)
{
    write_file("utf16", "\xff\xfe#\0\n\0", 6);
    ck_assert_int_eq(mkfifo("fifo", 0600), 0);
    assert_refused("missing", "No such file");
    assert_refused(".", "not a regular file");
    assert_refused("fifo", "not a regular file");
    assert_refused("utf16", "UTF-16");
}
END_TEST

START_TEST(limits_are_exact)
{
    static char text[GPMPI_RULES_FILE_BYTES + 1];
    static const char rule[] = "all:0-1:nccl\n";
    const size_t length = sizeof rule - 1;
    memset(text, ' ', sizeof text);
    for (size_t i = 0; i < GPMPI_RULES_MAX; i++)
        memcpy(text + i * length, rule, length);
    write_file("full", text, GPMPI_RULES_FILE_BYTES);
    ck_assert(gpmpi_rules_read(&list, "full", &why));
    ck_assert_uint_eq(list.count, GPMPI_RULES_MAX);

    assert_refused("full", "line 1: there are more than 4096 rules");
    write_file("large", text, sizeof text);
    assert_refused("large", "limit of 1.0 MiB");
}
END_TEST

START_TEST(hash_follows_the_meaning)
{
    const uint64_t both = hash_of("bcast,scan:0-1K:nccl");
    ck_assert(hash_of("scan:0-1024:NCCL; bcast:0-1 KiB:nccl") == both);
    ck_assert(hash_of("bcast:0-1K:nccl") != both);
    ck_assert(hash_of("bcast,exscan:0-1K:nccl") != both);
    ck_assert(hash_of("bcast,scan:1-1K:nccl") != both);
    ck_assert(hash_of("bcast,scan:0-2K:nccl") != both);
    ck_assert(hash_of("bcast,scan:0-1K:direct") != both);
    const uint64_t ordered = hash_of("all:0-9:nccl;all:0-9:direct");
    ck_assert(hash_of("all:0-9:direct;all:0-9:nccl") != ordered);

    const uint64_t plain = hash_of("# nothing");
    ck_assert(gpmpi_policy_hash(&(gpmpi_policy){0}) == plain);
    ck_assert(gpmpi_policy_hash(&(gpmpi_policy){.backend = GPMPI_BACKEND_NCCL}) != plain);
    ck_assert(gpmpi_policy_hash(&(gpmpi_policy){.nccl_nonblocking = true}) != plain);
}
END_TEST

static size_t random_below(size_t bound)
{
    static unsigned short seed[3] = {1, 2, 3};
    return (size_t)nrand48(seed) % bound;
}

/* Replaces a few bytes by a random one or by a token; returns the new length. */
static size_t mutate(char *text, size_t length)
{
    static const char *const tokens[] = {"",    ":",    ";",      "-",          ",", "#",
                                         "\r",  "\n",   " ",      ".5",         "T", "0",
                                         "inf", "\xc2", "bcast,", "99999999999"};
    const char byte = (char)random_below(256);
    const bool raw = random_below(4) == 0;
    const char *token = raw ? &byte : tokens[random_below(COUNT(tokens))];
    const size_t added = raw ? 1 : strlen(token);
    const size_t at = random_below(length + 1);
    const size_t dropped = random_below(length - at < 3 ? length - at + 1 : 3);
    memmove(text + at + added, text + at + dropped, length - at - dropped);
    for (size_t i = 0; i < added; i++)
        text[at + i] = token[i];
    return length + added - dropped;
}

START_TEST(survives_mutations)
{
    enum {
        ROUNDS = 20000
    };
    int accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        char text[512];
        const char *seed = spellings[random_below(COUNT(spellings))];
        size_t length = strlen(seed);
        memcpy(text, seed, length + 1);
        for (size_t edits = 1 + random_below(3); edits > 0; edits--)
            length = mutate(text, length);

        /* At the end of its block, so that a sanitizer sees any read beyond it. */
        uint8_t *block = malloc(length + 1);
        memcpy(block + 1, text, length);
        LLVMFuzzerTestOneInput(block + 1, length);
        free(block);
        text[length] = '\0';
        accepted += parse(text);
    }
    ck_assert_int_gt(accepted, ROUNDS / 50);
    ck_assert_int_lt(accepted, ROUNDS / 2);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("rules");
    tcase_add_loop_test(tests, spellings_give_the_same_rules, 0, COUNT(spellings));
    tcase_add_loop_test(tests, faults_are_named, 0, COUNT(faults));
    tcase_add_test(tests, reads_the_sample_file);
    tcase_add_test(tests, refuses_what_is_not_a_rules_file);
    tcase_add_test(tests, limits_are_exact);
    tcase_add_test(tests, hash_follows_the_meaning);
    tcase_add_test(tests, survives_mutations);
    return run_case("rules", tests);
}
