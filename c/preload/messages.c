#include "preload/messages.h"

#include "preload/datatypes.h"
#include "preload/world.h"
#include "support/report.h"

#include <limits.h>
#include <string.h>

MPI_Count pycoll_mpi_array_at(pycoll_mpi_array array, int index) {
    return array.width_bytes == sizeof(int) ? ((const int *)array.numbers)[index]
                                            : ((const MPI_Count *)array.numbers)[index];
}

MPI_Count pycoll_type_bytes(MPI_Datatype type) {
    MPI_Count bytes = -1;
    return type != MPI_DATATYPE_NULL && PMPI_Type_size_x(type, &bytes) == MPI_SUCCESS ? bytes : -1;
}

MPI_Count pycoll_packed_bytes(MPI_Count count, MPI_Count type_bytes) {
    if (count < 0 || type_bytes < 0 || (type_bytes > 0 && count > INT_MAX / type_bytes))
        return -1;
    return count * type_bytes;
}

bool pycoll_message_is_valid(pycoll_mpi_message message) {
    if (message.buffer == MPI_IN_PLACE)
        return false;
    if (pycoll_type_is_plain(message.type))
        return message.buffer || message.count == 0;
    MPI_Aint lower_bound = 0, extent = 0;
    PMPI_Type_get_true_extent(message.type, &lower_bound, &extent);
    if (!message.buffer && message.count > 0 && lower_bound == 0 && extent > 0)
        return false;
    /* Packing nothing shows whether the type has been committed. */
    char nothing = 0;
    int position = 0;
    return PMPI_Pack(&nothing, 0, message.type, &nothing, 1, &position,
                     pycoll_preload_world()->comm) == MPI_SUCCESS;
}

pycoll_mpi_message pycoll_message_part(pycoll_mpi_message whole, MPI_Count displacement,
                                       MPI_Count count) {
    MPI_Aint lower_bound = 0, extent = 0;
    PMPI_Type_get_extent(whole.type, &lower_bound, &extent);
    /* Integer arithmetic, since MPI_BOTTOM is null. */
    MPI_Aint address = (MPI_Aint)whole.buffer + (MPI_Aint)displacement * extent;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (pycoll_mpi_message){(void *)address, count, whole.type};
}

static int convert(pycoll_mpi_message message, void *packed, int bytes, bool packs) {
    MPI_Comm comm = pycoll_preload_world()->comm;
    int count = (int)message.count, position = 0;
    return packs ? PMPI_Pack(message.buffer, count, message.type, packed, bytes, &position, comm)
                 : PMPI_Unpack(packed, bytes, &position, message.buffer, count, message.type, comm);
}

/* MPICH's MPI_Pack refuses MPI_BOTTOM, so this describes the message from another address. */
static int convert_at_bottom(pycoll_mpi_message message, void *packed, int bytes, bool packs) {
    MPI_Aint back = -(MPI_Aint)packed;
    pycoll_mpi_message moved = {packed, 1, MPI_DATATYPE_NULL};
    int code =
        PMPI_Type_create_hindexed_block(1, (int)message.count, &back, message.type, &moved.type);
    if (code != MPI_SUCCESS)
        return code;
    PMPI_Type_commit(&moved.type);
    code = convert(moved, packed, bytes, packs);
    PMPI_Type_free(&moved.type);
    return code;
}

static pycoll_status copy(pycoll_mpi_message message, void *packed, size_t bytes, bool packs) {
    if (bytes == 0)
        return PYCOLL_OK;
    if (pycoll_type_is_plain(message.type)) {
        memmove(packs ? packed : message.buffer, packs ? message.buffer : packed, bytes);
        return PYCOLL_OK;
    }
    if ((message.buffer ? convert : convert_at_bottom)(message, packed, (int)bytes, packs) !=
        MPI_SUCCESS)
        return pycoll_fail(PYCOLL_ERR_MPI, "%s refused the datatype of a collective.",
                           packs ? "MPI_Pack" : "MPI_Unpack");
    return PYCOLL_OK;
}

pycoll_status pycoll_pack(pycoll_mpi_message from, void *to, size_t bytes) {
    return copy(from, to, bytes, true);
}

pycoll_status pycoll_unpack(const void *from, size_t bytes, pycoll_mpi_message to) {
    return copy(to, (void *)from, bytes, false);
}
