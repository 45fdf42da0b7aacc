/* The work that gpmpi does on MPI's groups for a new communicator. Open MPI searches a whole group
 * for each rank that is looked up in it. So this program counts the ranks that gpmpi looks up. */
#include "harness/harness.h"

#include <dlfcn.h>
#include <string.h>

static int lookups;

static void count_lookups(const void *caller, int ranks)
{
    Dl_info file;
    if (dladdr(caller, &file) && strstr(file.dli_fname, "libgpmpi"))
        lookups += ranks;
}

static int size_of(MPI_Group group)
{
    int size = 0;
    MPI_Group_size(group, &size);
    return size;
}

/* The program's definition comes before the MPI library's. */
#define COUNTED(name, ranks, parameters, arguments)                                                \
    __attribute__((visibility("default"))) int PMPI_##name parameters                              \
    {                                                                                              \
        __typeof__(PMPI_##name) *real;                                                             \
        *(void **)&real = dlsym(RTLD_NEXT, "PMPI_" #name);                                         \
        count_lookups(__builtin_return_address(0), ranks);                                         \
        return real arguments;                                                                     \
    }
#define SET_OPERATION(name)                                                                        \
    COUNTED(name, size_of(group1), (MPI_Group group1, MPI_Group group2, MPI_Group * newgroup),     \
            (group1, group2, newgroup))

SET_OPERATION(Group_difference)
SET_OPERATION(Group_intersection)
SET_OPERATION(Group_union)
COUNTED(Group_compare, size_of(group1), (MPI_Group group1, MPI_Group group2, int *result),
        (group1, group2, result))
COUNTED(Group_translate_ranks, n,
        (MPI_Group group1, int n, const int ranks1[], MPI_Group group2, int ranks2[]),
        (group1, n, ranks1, group2, ranks2))

static int host_size(void)
{
    return test_size / test_placement_of(MPI_COMM_WORLD).hosts;
}

/* Uses and frees a new communicator, since gpmpi may leave work until the first use. The route
 * shows that it has found out where the ranks are. */
static void expect_lookups(MPI_Comm comm, int expected)
{
    test_buffer data = buffer_new(MEM_DEVICE, 256 * KIB, 0);
    test_sum(comm, NULL, &data, 3);
    expect_route(test_placement_of(comm).hosts > 1 ? "nccl/many-gpus" : "direct/shared-gpu");
    CHECK(lookups == expected, "gpmpi has looked up %d ranks, not %d", lookups, expected);
    buffer_free(&data);
    MPI_Comm_free(&comm);
    lookups = 0;
}

/* MPI_COMM_WORLD backwards. */
static MPI_Comm new_parent(void)
{
    MPI_Comm parent;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -test_rank, &parent);
    lookups = 0;
    return parent;
}

static MPI_Comm idup(MPI_Comm parent)
{
    MPI_Comm made;
    MPI_Request request;
    MPI_Comm_idup(parent, &made, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
    return made;
}

static void duplicates(void)
{
    MPI_Comm parent = new_parent(), made;
    MPI_Comm_dup(parent, &made);
    expect_lookups(made, 0);
    MPI_Comm_dup_with_info(parent, MPI_INFO_NULL, &made);
    expect_lookups(made, 0);
    /* Each of these outlives its parent before its first use. */
    MPI_Comm child = idup(parent);
    MPI_Comm_free(&parent);
    made = idup(child);
    MPI_Comm_free(&child);
    expect_lookups(made, 0);
}

static void parts(void)
{
    MPI_Comm grandparent = new_parent(), parent = idup(grandparent), made;
    MPI_Group all, half;
    MPI_Comm_split(parent, test_rank % 2, 0, &made);
    expect_lookups(made, host_size());
    MPI_Comm_split(parent, test_rank / 2, 0, &made);
    expect_lookups(made, host_size());
    MPI_Cart_create(parent, 1, &test_size, (int[]){1}, 0, &made);
    expect_lookups(made, host_size());
    MPI_Comm_group(parent, &all);
    MPI_Group_range_incl(all, 1, (int[][3]){{(test_size - 1 - test_rank) % 2, test_size - 1, 2}},
                         &half);
    MPI_Comm_create_group(parent, half, 0, &made);
    expect_lookups(made, host_size());
    MPI_Group_free(&half);
    MPI_Group_free(&all);
    MPI_Comm_free(&parent);
    MPI_Comm_free(&grandparent);
}

static void merge(void)
{
    MPI_Comm half, inter, made;
    int rounds = 0;
    while (1 << rounds < test_size)
        rounds++;
    MPI_Comm_split(MPI_COMM_WORLD, test_rank % 2, 0, &half);
    lookups = 0;
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - test_rank % 2, 0, &inter);
    MPI_Intercomm_merge(inter, test_rank % 2, &made);
    expect_lookups(made, host_size() + 2 * rounds);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"duplicates", duplicates}, {"parts", parts}, {"merge", merge}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
