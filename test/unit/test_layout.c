/* Runs the layout tests in one MPI process. With the argument "session", that process never calls
 * MPI_Init. */
#include "test_layout.h"

#include <stdlib.h>
#include <string.h>

atomic_long live_allocations, freed_tables, freed_types;
long failing_allocation;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);
void __real_free(void *memory);
int __real_PMPI_Type_free(MPI_Datatype *type);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *old, size_t size);
void __wrap_free(void *memory);
int __wrap_PMPI_Type_free(MPI_Datatype *type);
void __wrap_gpmpi_table_free(struct gpmpi_table *list);

static bool allocate(bool fresh)
{
    if (failing_allocation > 0 && --failing_allocation == 0)
        return false;
    live_allocations += fresh;
    return true;
}

void *__wrap_malloc(size_t size)
{
    return allocate(true) ? __real_malloc(size) : NULL;
}

void *__wrap_calloc(size_t count, size_t size)
{
    return allocate(true) ? __real_calloc(count, size) : NULL;
}

void *__wrap_realloc(void *old, size_t size)
{
    return allocate(old == NULL) ? __real_realloc(old, size) : NULL;
}

void __wrap_free(void *memory)
{
    live_allocations -= memory != NULL;
    __real_free(memory);
}

int __wrap_PMPI_Type_free(MPI_Datatype *type)
{
    freed_types++;
    return __real_PMPI_Type_free(type);
}

void __wrap_gpmpi_table_free(struct gpmpi_table *list)
{
    freed_tables += list != NULL;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

MPI_Comm self;

gpmpi_layout *layout_of(MPI_Datatype *type)
{
    gpmpi_layout *layout = NULL;
    MPI_Type_commit(type);
    ck_assert_int_eq(gpmpi_layout_get(*type, &layout), GPMPI_OK);
    return layout;
}

static int run_cases(void)
{
    MPI_Comm_set_errhandler(self, MPI_ERRORS_RETURN);
    if (gpmpi_layout_start(self) != GPMPI_OK)
        return EXIT_FAILURE;
    Suite *suite = suite_create("layout");
    suite_add_tcase(suite, shape_cases());
    suite_add_tcase(suite, random_cases());
    suite_add_tcase(suite, life_cases());
    SRunner *runner = srunner_create(suite);
    srunner_set_fork_status(runner, CK_NOFORK);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    gpmpi_layout_finish();
    MPI_Comm_free(&self);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run_in_session(void)
{
#if MPI_VERSION >= 4
    MPI_Info info = MPI_INFO_NULL;
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Info_free(&info);
    MPI_Group_from_session_pset(session, "mpi://SELF", &group);
    MPI_Comm_create_from_group(group, "layout", MPI_INFO_NULL, MPI_ERRORS_RETURN, &self);
    MPI_Group_free(&group);
    int result = run_cases();
    MPI_Session_finalize(&session);
    return result;
#else
    return 77; /* skipped */
#endif
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "session") == 0)
        return run_in_session();
    int provided = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_dup(MPI_COMM_SELF, &self);
    int result = run_cases();
    MPI_Finalize();
    return result;
}
