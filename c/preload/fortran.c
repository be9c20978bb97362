/* Open MPI's Fortran bindings call PMPI_* directly, so they need replacing too. Those of MPICH
 * come through the C names. */
#include <mpi.h>

#ifdef OPEN_MPI

#include <stdlib.h>

/* Fortran's MPI_IN_PLACE and MPI_BOTTOM are the addresses of these common blocks. */
extern int mpi_fortran_in_place_ __attribute__((weak));
extern int mpi_fortran_bottom_ __attribute__((weak));

static void *c_buffer(void *buffer) {
    if (buffer == &mpi_fortran_in_place_)
        return MPI_IN_PLACE;
    return buffer == &mpi_fortran_bottom_ ? MPI_BOTTOM : buffer;
}

/* In mpi_f08 a handle is a structure of one integer, and `error` is optional. */
static void give(MPI_Fint *error, int code) {
    if (error)
        *error = code;
}

#define ALSO_FOR_F08(name) extern __typeof__(name##_) name##_f08_ __attribute__((alias(#name "_")))

void mpi_allreduce_(void *send, void *recv, const MPI_Fint *count, const MPI_Fint *type,
                    const MPI_Fint *op, const MPI_Fint *comm, MPI_Fint *error) {
    give(error, MPI_Allreduce(c_buffer(send), c_buffer(recv), (int)*count, PMPI_Type_f2c(*type),
                              PMPI_Op_f2c(*op), PMPI_Comm_f2c(*comm)));
}
ALSO_FOR_F08(mpi_allreduce);

void mpi_reduce_scatter_block_(void *send, void *recv, const MPI_Fint *count, const MPI_Fint *type,
                               const MPI_Fint *op, const MPI_Fint *comm, MPI_Fint *error) {
    give(error,
         MPI_Reduce_scatter_block(c_buffer(send), c_buffer(recv), (int)*count, PMPI_Type_f2c(*type),
                                  PMPI_Op_f2c(*op), PMPI_Comm_f2c(*comm)));
}
ALSO_FOR_F08(mpi_reduce_scatter_block);

void mpi_reduce_scatter_(void *send, void *recv, const MPI_Fint *counts, const MPI_Fint *type,
                         const MPI_Fint *op, const MPI_Fint *comm, MPI_Fint *error) {
    MPI_Comm c_comm = PMPI_Comm_f2c(*comm);
    int ranks = 0;
    int code = PMPI_Comm_size(c_comm, &ranks);
    if (code != MPI_SUCCESS) {
        give(error, code);
        return;
    }
    /* A Fortran INTEGER may be wider than an int. */
    int *c_counts = malloc((size_t)ranks * sizeof *c_counts);
    if (!c_counts) {
        PMPI_Comm_call_errhandler(c_comm, MPI_ERR_NO_MEM);
        give(error, MPI_ERR_NO_MEM);
        return;
    }
    for (int rank = 0; rank < ranks; rank++)
        c_counts[rank] = (int)counts[rank];
    give(error, MPI_Reduce_scatter(c_buffer(send), c_buffer(recv), c_counts, PMPI_Type_f2c(*type),
                                   PMPI_Op_f2c(*op), c_comm));
    free(c_counts);
}
ALSO_FOR_F08(mpi_reduce_scatter);

void mpi_allgather_(void *send, const MPI_Fint *send_count, const MPI_Fint *send_type, void *recv,
                    const MPI_Fint *recv_count, const MPI_Fint *recv_type, const MPI_Fint *comm,
                    MPI_Fint *error) {
    give(error,
         MPI_Allgather(c_buffer(send), (int)*send_count, PMPI_Type_f2c(*send_type), c_buffer(recv),
                       (int)*recv_count, PMPI_Type_f2c(*recv_type), PMPI_Comm_f2c(*comm)));
}
ALSO_FOR_F08(mpi_allgather);

#endif
