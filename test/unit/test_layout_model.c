/* Type maps as the MPI standard defines them, byte by byte. It shares no code with gpmpi, and asks
 * the library only for a type's arguments and extent. */
#include "test_layout.h"

#include <stdlib.h>

/* Appends `length` consecutive elements of `old`, from byte `at` on. */
static void append(byte_list *list, const byte_list *old, int length, MPI_Aint at)
{
    const size_t added = (size_t)length * old->count;
    list->at = reallocarray(list->at, list->count + added + 1, sizeof *list->at);
    for (size_t i = 0; i < added; i++)
        list->at[list->count++] =
            at + (MPI_Aint)(i / old->count) * old->extent + old->at[i % old->count];
}

static bool subarray_has(const int *arg, int axis, int index)
{
    const int subsize = arg[1 + arg[0] + axis], start = arg[1 + 2 * arg[0] + axis];
    return index >= start && index < start + subsize;
}

static bool darray_has(const int *arg, int axis, int index)
{
    const int axes = arg[2], *sizes = arg + 3, *kinds = sizes + axes, *lengths = kinds + axes,
              *grid = lengths + axes;
    int rank = arg[1], length = lengths[axis];
    for (int later = axis + 1; later < axes; later++)
        rank /= grid[later];
    if (length == MPI_DISTRIBUTE_DFLT_DARG)
        length = kinds[axis] == MPI_DISTRIBUTE_CYCLIC ? 1 : (sizes[axis] - 1) / grid[axis] + 1;
    return index / length % grid[axis] == rank % grid[axis];
}

/* Goes through a whole array in the order of memory, and keeps the elements that it `has`. */
static void append_array(byte_list *list, const byte_list *old, const int *arg, int axes,
                         const int *sizes, int order, bool (*has)(const int *, int, int))
{
    int elements = 1;
    for (int axis = 0; axis < axes; axis++)
        elements *= sizes[axis];
    for (int element = 0; element < elements; element++) {
        bool kept = true;
        for (int i = 0, rest = element; i < axes; i++) {
            const int axis = order == MPI_ORDER_C ? axes - 1 - i : i;
            kept &= has(arg, axis, rest % sizes[axis]);
            rest /= sizes[axis];
        }
        if (kept)
            append(list, old, 1, element * old->extent);
    }
}

/* For a struct, it appends only block number `member`. */
static void append_blocks(byte_list *list, const byte_list *old, int combiner, const int *arg,
                          const MPI_Aint *address, int member)
{
    switch (combiner) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED:
        append(list, old, 1, 0);
        return;
    case MPI_COMBINER_CONTIGUOUS:
        append(list, old, arg[0], 0);
        return;
    case MPI_COMBINER_STRUCT:
        append(list, old, arg[1 + member], address[member]);
        return;
    case MPI_COMBINER_SUBARRAY:
        append_array(list, old, arg, arg[0], arg + 1, arg[1 + 3 * arg[0]], subarray_has);
        return;
    case MPI_COMBINER_DARRAY:
        append_array(list, old, arg, arg[2], arg + 3, arg[3 + 4 * arg[2]], darray_has);
        return;
    default:
        break;
    }
    for (int i = 0; i < arg[0]; i++) {
        if (combiner == MPI_COMBINER_VECTOR)
            append(list, old, arg[1], old->extent * i * arg[2]);
        else if (combiner == MPI_COMBINER_HVECTOR)
            append(list, old, arg[1], i * address[0]);
        else if (combiner == MPI_COMBINER_INDEXED)
            append(list, old, arg[1 + i], old->extent * arg[1 + arg[0] + i]);
        else if (combiner == MPI_COMBINER_HINDEXED)
            append(list, old, arg[1 + i], address[i]);
        else if (combiner == MPI_COMBINER_INDEXED_BLOCK)
            append(list, old, arg[1], old->extent * arg[2 + i]);
        else
            append(list, old, arg[1], address[i]);
    }
}

byte_list bytes_of_type(MPI_Datatype type)
{
    byte_list list = {0};
    int size = 0, ints = 0, addresses = 0, types = 0, combiner = 0;
    MPI_Type_size(type, &size);
    MPI_Type_get_extent(type, &(MPI_Aint){0}, &list.extent);
    MPI_Type_get_envelope(type, &ints, &addresses, &types, &combiner);
    if (combiner == MPI_COMBINER_NAMED) {
        list.at = reallocarray(NULL, (size_t)size + 1, sizeof *list.at);
        for (MPI_Aint i = 0; i < size; i++) /* only this pair has padding between its values */
            list.at[list.count++] = type == MPI_SHORT_INT && i >= 2 ? i + 2 : i;
        return list;
    }
    int arg[ints + 1];
    MPI_Aint address[addresses + 1];
    MPI_Datatype old[types + 1];
    MPI_Type_get_contents(type, ints, addresses, types, arg, address, old);
    for (int i = 0; i < types; i++) {
        const byte_list nested = bytes_of_type(old[i]);
        append_blocks(&list, &nested, combiner, arg, address, i);
        free(nested.at);
        if (!gpmpi_layout_predefined(old[i]))
            MPI_Type_free(&old[i]);
    }
    return list;
}
