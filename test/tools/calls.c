/* Feeds the report known calls, for report.py: rank r makes r + 1 broadcasts of 100 bytes, and the
 * last rank also one call of every kind and form in each of three size ranges. */
#include <stdio.h>

#include "report/report.h"
#include "util/settings.h"

static void call(gpmpi_kind kind, gpmpi_form form, gpmpi_route route, uint64_t bytes)
{
    const gpmpi_report_call span = gpmpi_report_begin(kind, form);
    gpmpi_report_end(&span, route, bytes);
}

int main(int argc, char **argv)
{
    char message[GPMPI_SETTINGS_MESSAGE];
    int rank = 0;
    int ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (!gpmpi_settings_load(message, sizeof message)) {
        puts(message);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    gpmpi_report_start();

    for (int i = 0; i <= rank; i++)
        call(GPMPI_BCAST, GPMPI_BLOCKING, (gpmpi_route){GPMPI_BACKEND_DIRECT, GPMPI_WHY_SHARED_GPU},
             100);
    for (gpmpi_kind kind = GPMPI_BCAST; rank == ranks - 1 && kind < GPMPI_KINDS; kind++)
        for (gpmpi_form form = GPMPI_BLOCKING; form < GPMPI_FORMS; form++)
            for (uint64_t bytes = 1 << 10; bytes <= 1 << 30; bytes <<= 10)
                call(kind, form, (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_COLD}, bytes);

    gpmpi_report_finish(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
