/* gpmpi-info --settings and --reasons: the library's own tables, printed. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/info/info.h"
#include "util/settings.h"
#include "util/units.h"

static void print_rule(const gpmpi_rule *rule)
{
    const char *before = "  ";
    if (__builtin_popcount(rule->colls) == GPMPI_COLLS) {
        fputs("  all", stdout);
    } else {
        for (gpmpi_kind coll = GPMPI_BCAST; coll < GPMPI_COLLS; coll++) {
            if (rule->colls >> coll & 1) {
                printf("%s%s", before, gpmpi_kind_name(coll));
                before = ",";
            }
        }
    }
    printf(":%s-%s:%s\n", gpmpi_units_size(rule->from).text, gpmpi_units_size(rule->to).text,
           gpmpi_backend_name(rule->backend));
}

int gpmpi_info_settings(void)
{
    for (const gpmpi_setting *setting = gpmpi_setting_table; setting->name; setting++) {
        gpmpi_text value = gpmpi_setting_value(setting);
        if (value.length == 0)
            value = gpmpi_text_of(setting->preset);
        printf("%s%s=%.*s\n", setting == gpmpi_setting_table ? "" : "\n", setting->name,
               (int)value.length, value.start);
        gpmpi_info_field("  meaning", "%s", setting->help);
        gpmpi_info_field("  takes", "%s", setting->accepts);
        gpmpi_info_field("  default", "%s", setting->preset[0] ? setting->preset : "none");
    }

    char message[GPMPI_SETTINGS_MESSAGE];
    fflush(stdout);
    if (!gpmpi_settings_load(message, sizeof message)) {
        fprintf(stderr, "gpmpi-info: %s\n", message);
        return EXIT_FAILURE;
    }
    if (gpmpi_config.policy.rule_count > 0)
        puts("\nRules, in the order in which they are tried:");
    for (size_t i = 0; i < gpmpi_config.policy.rule_count; i++)
        print_rule(&gpmpi_config.policy.rules[i]);
    return EXIT_SUCCESS;
}

int gpmpi_info_reasons(void)
{
    for (gpmpi_reason reason = GPMPI_WHY_NONE + 1; reason < GPMPI_REASONS; reason++) {
        puts(gpmpi_reason_name(reason));
        gpmpi_info_field("  meaning", "%s", gpmpi_reason_meaning(reason));
        if (gpmpi_reason_cure(reason))
            gpmpi_info_field("  cure", "%s", gpmpi_reason_cure(reason));
    }
    return EXIT_SUCCESS;
}
