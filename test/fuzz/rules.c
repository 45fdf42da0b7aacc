/* A fuzz target for the rules parser. test_rules feeds it seeded mutations; for a longer search:
 *   clang -D_GNU_SOURCE -g -O1 -fsanitize=fuzzer,address,undefined -Iinclude -Isrc \
 *       test/fuzz/rules.c src/util/{rules,text,units,names}.c -o fuzz-rules
 *   mkdir corpus && cp test/data/sample.rules corpus && ./fuzz-rules -max_total_time=60 corpus */
#include "rules.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/rules.h"
#include "util/units.h"

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "not true: %s\n", what);
    abort();
}

/* An accepted rule is well formed, and means the same when written out and read again. */
static void check_rule(const gpmpi_rule *rule)
{
    gpmpi_message text = {0};
    gpmpi_message why = {0};
    gpmpi_rule_list again = {0};
    require(rule->colls != 0 && rule->colls >> GPMPI_COLLS == 0, "it names collectives");
    require(rule->from < rule->to, "its range is not empty");
    for (gpmpi_kind coll = GPMPI_BCAST; coll < GPMPI_COLLS; coll++)
        if (rule->colls >> coll & 1)
            gpmpi_message_add(&text, "%s%s", text.text[0] ? "," : "", gpmpi_kind_name(coll));
    gpmpi_message_add(&text, ":%s-%s:%s", gpmpi_units_size(rule->from).text,
                      gpmpi_units_size(rule->to).text, gpmpi_backend_name(rule->backend));
    require(gpmpi_rules_parse(&again, gpmpi_text_of(text.text), &why), "it reads again");
    require(again.count == 1 && again.items->colls == rule->colls &&
                again.items->from == rule->from && again.items->to == rule->to &&
                again.items->backend == rule->backend,
            "it reads the same");
    free(again.items);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    gpmpi_rule_list list = {0};
    gpmpi_message why = {0};
    const bool accepted = gpmpi_rules_parse(&list, (gpmpi_text){(const char *)data, size}, &why);
    require(accepted == (why.text[0] == '\0'), "a refusal, and only that, has a message");
    require(!strpbrk(why.text, "\r\n"), "the message is one line");
    for (size_t i = 0; i < list.count; i++)
        check_rule(&list.items[i]);
    free(list.items);
    return 0;
}
