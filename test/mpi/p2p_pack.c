/* MPI_Pack and MPI_Unpack with device memory on either side, against the library's on the host. */
#include "p2p_ring.h"

#include <stdlib.h>
#include <string.h>

enum {
    ELEMENTS = 500,
    SPAN = 64 * ELEMENTS,
    START = 3,
    FORMS_OF_PACK = 4
};

/* Bit 0 of `form` is the external representation, and bit 1 large counts. */
static MPI_Aint move(int form, bool pack, void *data, MPI_Datatype type, void *packed)
{
    MPI_Aint position = START;
    int narrow = START;
#if MPI_VERSION >= 4
    MPI_Count wide = START;
    if (form == 2 && pack)
        MPI_Pack_c(data, ELEMENTS, type, packed, SPAN, &wide, WORLD);
    else if (form == 2)
        MPI_Unpack_c(packed, SPAN, &wide, data, ELEMENTS, type, WORLD);
    else if (form == 3 && pack)
        MPI_Pack_external_c("external32", data, ELEMENTS, type, packed, SPAN, &wide);
    else if (form == 3)
        MPI_Unpack_external_c("external32", packed, SPAN, &wide, data, ELEMENTS, type);
    if (form >= 2)
        return (MPI_Aint)wide;
#endif
    if (form % 2 == 0 && pack)
        MPI_Pack(data, ELEMENTS, type, packed, SPAN, &narrow, WORLD);
    else if (form % 2 == 0)
        MPI_Unpack(packed, SPAN, &narrow, data, ELEMENTS, type, WORLD);
    else if (pack)
        MPI_Pack_external("external32", data, ELEMENTS, type, packed, SPAN, &position);
    else
        MPI_Unpack_external("external32", packed, SPAN, &position, data, ELEMENTS, type);
    return form % 2 ? position : narrow;
}

static void compare(int form, MPI_Datatype type, mem_kind data_kind, mem_kind packed_kind)
{
    test_context("form %d, %s data, %s packed", form, mem_name(data_kind), mem_name(packed_kind));
    test_buffer data = outgoing(data_kind, SPAN / 4, form),
                packed = incoming(packed_kind, SPAN / 4);
    test_buffer host_data = outgoing(MEM_HOST, SPAN / 4, form),
                host_packed = incoming(MEM_HOST, SPAN / 4);
    const call_counts before = counts_now();
    for (int pack = 1; pack >= 0; pack--) {
        const MPI_Aint expected = move(form, pack, host_data.data, type, host_packed.data);
        const MPI_Aint position = move(form, pack, data.data, type, packed.data);
        CHECK(position == expected, "position %ld, expected %ld", (long)position, (long)expected);
        buffer_expect(&packed, host_packed.data, "the packed bytes");
        buffer_expect(&data, host_data.data, "the data");
        buffer_fill(&data, 0x5a);
        buffer_fill(&host_data, 0x5a);
    }
    const bool staged = mem_is_device(data_kind) || mem_is_device(packed_kind);
    expect_counted(before, 0, staged ? 2 : 0);
    if (staged)
        expect_route("staged/point-to-point");
    buffer_free(&data);
    buffer_free(&packed);
    buffer_free(&host_data);
    buffer_free(&host_packed);
}

static void compare_sides(int form, MPI_Datatype type, mem_kind kind)
{
    compare(form, type, kind, kind);
    compare(form, type, kind, MEM_HOST);
    compare(form, type, MEM_HOST, kind);
}

static void plain_ints(void)
{
    for (mem_kind kind = 0; kind < MEM_KINDS; kind++)
        compare_sides(0, MPI_INT, kind);
}

static void indexed(void)
{
    MPI_Datatype type;
    MPI_Type_indexed(3, (int[]){2, 1, 3}, (int[]){7, 0, 2}, MPI_INT, &type);
    MPI_Type_commit(&type);
    for (int form = 0; form < FORMS_OF_PACK; form++)
        compare_sides(form, type, MEM_DEVICE);
    MPI_Type_free(&type);
}

static void padded_pair(void)
{
    compare_sides(0, MPI_DOUBLE_INT, MEM_DEVICE);
}

static void too_little_room(void)
{
    if (test_plain) {
        test_skip("not every library checks");
        return;
    }
    MPI_Comm comm = counting_comm();
    test_buffer data = outgoing(MEM_DEVICE, 8, 0), packed = incoming(MEM_DEVICE, 8);
    int position = 4;
    expect_class(MPI_Pack(data.data, 8, MPI_INT, packed.data, 32, &position, comm),
                 MPI_ERR_TRUNCATE);
    expect_class(MPI_Unpack(packed.data, 32, &position, data.data, 8, MPI_INT, comm),
                 MPI_ERR_TRUNCATE);
    expect_handled(2);
    CHECK(position == 4, "the position moved to %d", position);
    buffer_expect_ints(&packed, BLANK, 0, "the packed buffer");
    buffer_free(&data);
    buffer_free(&packed);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"plain-ints", plain_ints},
                                      {"indexed", indexed},
                                      {"padded-pair", padded_pair},
                                      {"too-little-room", too_little_room}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
