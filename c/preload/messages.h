/* A message as MPI describes it, and its bare bytes.
 *
 * Ranks may describe one message with different datatypes, and each knows only its own. So a rank
 * may not leave a call to MPI because of its datatype: it packs instead. Among machines of one
 * kind, the packed form is the bare bytes, as an array of a plain type holds them. */
#ifndef PYCOLL_PRELOAD_MESSAGES_H
#define PYCOLL_PRELOAD_MESSAGES_H

#include "pycoll.h"

#include <mpi.h>

typedef struct {
    void *buffer; /* may be MPI_BOTTOM */
    MPI_Count count;
    MPI_Datatype type;
} pycoll_mpi_message;

/* Either of MPI's kinds of array: of int, or since MPI 4 of MPI_Count or MPI_Aint. */
typedef struct {
    const void *numbers;
    size_t width_bytes;
} pycoll_mpi_array;

MPI_Count pycoll_mpi_array_at(pycoll_mpi_array array, int index);

/* The size of one element, or -1 if there is no such type. */
MPI_Count pycoll_type_bytes(MPI_Datatype type);

/* The size of `count` such elements, or -1 if that is erroneous or too much for MPI_Pack. */
MPI_Count pycoll_packed_bytes(MPI_Count count, MPI_Count type_bytes);

/* False if MPI would refuse the message's buffer or type. Runs no error handler. */
bool pycoll_message_is_valid(pycoll_mpi_message message);

/* The `count` elements that start `displacement` elements into `whole`. */
pycoll_mpi_message pycoll_message_part(pycoll_mpi_message whole, MPI_Count displacement,
                                       MPI_Count count);

/* Copy between a message and its `bytes`. */
pycoll_status pycoll_pack(pycoll_mpi_message from, void *to, size_t bytes);
pycoll_status pycoll_unpack(const void *from, size_t bytes, pycoll_mpi_message to);

#endif
