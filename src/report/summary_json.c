/* The report as JSON. All numbers are integers, which no locale can spell differently. */
#include <inttypes.h>

#include "report/summary.h"
#include "util/settings.h"

/* The length of the well-formed UTF-8 sequence (RFC 3629) that starts here, or 0. */
static size_t sequence_length(const unsigned char *bytes, size_t available)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;
    const size_t length = 2U + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t point = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if (i >= available || (bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3fU);
    }
    const bool surrogate = point >= 0xd800 && point < 0xe000;
    return point >= least[length] && point <= 0x10ffff && !surrogate ? length : 0;
}

/* File names may hold any bytes, but JSON must be UTF-8: stray ones become U+FFFD. */
static void write_string(gpmpi_text text, FILE *out)
{
    const unsigned char *bytes = (const unsigned char *)text.start;
    fputc('"', out);
    for (size_t i = 0; i < text.length;) {
        const size_t length = sequence_length(bytes + i, text.length - i);
        if (length == 0)
            fputs("\\ufffd", out);
        else if (bytes[i] == '"' || bytes[i] == '\\')
            fprintf(out, "\\%c", bytes[i]);
        else if (bytes[i] < ' ')
            fprintf(out, "\\u%04x", bytes[i]);
        else
            fwrite(bytes + i, 1, length, out);
        i += length ? length : 1;
    }
    fputc('"', out);
}

static void write_member(const char *before, const char *name, const char *value, FILE *out)
{
    fprintf(out, "%s\"%s\": ", before, name);
    if (value)
        write_string(gpmpi_text_of(value), out);
    else
        fputs("null", out);
}

static void write_settings(FILE *out)
{
    const char *comma = "";
    fputs("  \"settings\": {", out);
    for (const gpmpi_setting *setting = gpmpi_setting_table; setting->name; setting++) {
        const gpmpi_text value = gpmpi_setting_value(setting);
        if (value.length == 0)
            continue;
        fprintf(out, "%s\n    \"%s\": ", comma, setting->name);
        write_string(value, out);
        comma = ",";
    }
    fputs("\n  },\n", out);
}

static void write_row(const gpmpi_stats_row *row, FILE *out)
{
    write_member("\n    {", "call", gpmpi_kind_name(row->kind), out);
    write_member(", ", "form", gpmpi_form_name(row->form), out);
    fprintf(out, ", \"size_from\": %" PRIu64, row->from);
    if (row->to == UINT64_MAX)
        fputs(", \"size_to\": null", out);
    else
        fprintf(out, ", \"size_to\": %" PRIu64, row->to);
    fprintf(out,
            ",\n     \"ranks\": %" PRIu64 ", \"count\": %" PRIu64 ", \"bytes\": %" PRIu64
            ", \"time_ns\": %" PRIu64 ", \"max_rank_time_ns\": %" PRIu64,
            row->ranks, row->calls, row->bytes, row->ns, row->max_rank_ns);
    fprintf(out,
            ",\n     \"wait_time_ns\": %" PRIu64 ", \"stream_time_ns\": %" PRIu64
            ", \"max_rank_total_time_ns\": %" PRIu64,
            row->wait_ns, row->stream_ns, row->max_rank_total_ns);
    write_member(",\n     ", "backend", gpmpi_backend_name(row->route.backend), out);
    write_member(", ", "reason", gpmpi_reason_name(row->route.reason), out);
    write_member(",\n     ", "meaning", gpmpi_reason_meaning(row->route.reason), out);
    write_member(",\n     ", "cure", gpmpi_reason_cure(row->route.reason), out);
    fputc('}', out);
}

static void write_advice(const gpmpi_summary *summary, FILE *out)
{
    gpmpi_advice advice[GPMPI_MOST_ADVICE];
    const size_t count = gpmpi_summary_advise(summary, advice);
    fputs("  \"advice\": [", out);
    for (size_t i = 0; i < count; i++) {
        write_member(i > 0 ? ",\n    {" : "\n    {", "name", advice[i].name, out);
        fprintf(out, ", \"time_ns\": %" PRIu64, advice[i].ns);
        write_member(",\n     ", "meaning", advice[i].meaning, out);
        write_member(",\n     ", "cure", advice[i].cure, out);
        fputc('}', out);
    }
    fputs("\n  ]\n", out);
}

void gpmpi_summary_json(const gpmpi_summary *summary, FILE *out)
{
    fprintf(out, "{\n  \"format_version\": %d", GPMPI_SUMMARY_FORMAT);
    write_member(",\n  ", "gpmpi_version", summary->version, out);
    write_member(",\n  ", "program", summary->program, out);
    fprintf(out, ",\n  \"ranks\": %d,\n  \"ranks_counted\": %d,\n  \"elapsed_ns\": %" PRIu64 ",\n",
            summary->ranks, summary->ranks_counted, summary->elapsed_ns);
    fprintf(out, "  \"ranks_without_mps\": %d,\n", summary->ranks_without_mps);
    write_settings(out);
    fputs("  \"calls\": [", out);
    for (size_t i = 0; i < summary->row_count; i++) {
        if (i > 0)
            fputc(',', out);
        write_row(&summary->rows[i], out);
    }
    fputs("\n  ],\n", out);
    write_advice(summary, out);
    fputs("}\n", out);
}
