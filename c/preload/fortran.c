/* Fortran bindings that call PMPI_* directly need replacing too. That is all of Open MPI's, and
 * those of MPICH's mpi_f08 that take no buffer. The others come through the C names. */
#include <mpi.h>
#include <stdbool.h>
#include <stdlib.h>

/* In mpi_f08 a handle is a structure of one integer, and `error` is optional. */
static void give(MPI_Fint *error, int code) {
    if (error)
        *error = code;
}

void mpi_init_f08_(MPI_Fint *error) {
    give(error, MPI_Init(NULL, NULL));
}

void mpi_init_thread_f08_(const MPI_Fint *required, MPI_Fint *provided, MPI_Fint *error) {
    int level = 0;
    give(error, MPI_Init_thread(NULL, NULL, (int)*required, &level));
    *provided = level;
}

static void free_comm(int (*release)(MPI_Comm *), MPI_Fint *comm, MPI_Fint *error) {
    MPI_Comm c_comm = PMPI_Comm_f2c(*comm);
    int code = release(&c_comm);
    if (code == MPI_SUCCESS)
        *comm = PMPI_Comm_c2f(c_comm);
    give(error, code);
}

void mpi_comm_free_f08_(MPI_Fint *comm, MPI_Fint *error) {
    free_comm(MPI_Comm_free, comm, error);
}

void mpi_comm_disconnect_f08_(MPI_Fint *comm, MPI_Fint *error) {
    free_comm(MPI_Comm_disconnect, comm, error);
}

#ifdef OPEN_MPI

/* Fortran's MPI_IN_PLACE and MPI_BOTTOM are the addresses of these common blocks. */
extern int mpi_fortran_in_place_ __attribute__((weak));
extern int mpi_fortran_bottom_ __attribute__((weak));

static void *c_buffer(void *buffer) {
    if (buffer == &mpi_fortran_in_place_)
        return MPI_IN_PLACE;
    return buffer == &mpi_fortran_bottom_ ? MPI_BOTTOM : buffer;
}

/* A copy of an array with an INTEGER, which may be wider than an int, for each rank that `comm`
 * gathers from or scatters to. NULL once an error has been raised and given. */
static int *c_integers(const MPI_Fint *integers, MPI_Comm comm, bool remote, MPI_Fint *error) {
    int ranks = 0, inter = 0;
    int code = PMPI_Comm_test_inter(comm, &inter);
    if (code == MPI_SUCCESS)
        code = inter && remote ? PMPI_Comm_remote_size(comm, &ranks) : PMPI_Comm_size(comm, &ranks);
    int *copy = code == MPI_SUCCESS ? malloc((size_t)ranks * sizeof *copy) : NULL;
    if (code == MPI_SUCCESS && !copy) {
        code = MPI_ERR_NO_MEM;
        PMPI_Comm_call_errhandler(comm, code);
    }
    for (int rank = 0; copy && rank < ranks; rank++)
        copy[rank] = (int)integers[rank];
    give(error, code);
    return copy;
}

void mpi_allreduce_f08_(void *send, void *recv, const MPI_Fint *count, const MPI_Fint *type,
                        const MPI_Fint *op, const MPI_Fint *comm, MPI_Fint *error) {
    give(error, MPI_Allreduce(c_buffer(send), c_buffer(recv), (int)*count, PMPI_Type_f2c(*type),
                              PMPI_Op_f2c(*op), PMPI_Comm_f2c(*comm)));
}

void mpi_reduce_f08_(void *send, void *recv, const MPI_Fint *count, const MPI_Fint *type,
                     const MPI_Fint *op, const MPI_Fint *root, const MPI_Fint *comm,
                     MPI_Fint *error) {
    give(error, MPI_Reduce(c_buffer(send), c_buffer(recv), (int)*count, PMPI_Type_f2c(*type),
                           PMPI_Op_f2c(*op), (int)*root, PMPI_Comm_f2c(*comm)));
}

void mpi_reduce_scatter_block_f08_(void *send, void *recv, const MPI_Fint *count,
                                   const MPI_Fint *type, const MPI_Fint *op, const MPI_Fint *comm,
                                   MPI_Fint *error) {
    give(error,
         MPI_Reduce_scatter_block(c_buffer(send), c_buffer(recv), (int)*count, PMPI_Type_f2c(*type),
                                  PMPI_Op_f2c(*op), PMPI_Comm_f2c(*comm)));
}

void mpi_reduce_scatter_f08_(void *send, void *recv, const MPI_Fint *counts, const MPI_Fint *type,
                             const MPI_Fint *op, const MPI_Fint *comm, MPI_Fint *error) {
    MPI_Comm c_comm = PMPI_Comm_f2c(*comm);
    int *c_counts = c_integers(counts, c_comm, false, error);
    if (c_counts)
        give(error, MPI_Reduce_scatter(c_buffer(send), c_buffer(recv), c_counts,
                                       PMPI_Type_f2c(*type), PMPI_Op_f2c(*op), c_comm));
    free(c_counts);
}

void mpi_allgather_f08_(void *send, const MPI_Fint *send_count, const MPI_Fint *send_type,
                        void *recv, const MPI_Fint *recv_count, const MPI_Fint *recv_type,
                        const MPI_Fint *comm, MPI_Fint *error) {
    give(error,
         MPI_Allgather(c_buffer(send), (int)*send_count, PMPI_Type_f2c(*send_type), c_buffer(recv),
                       (int)*recv_count, PMPI_Type_f2c(*recv_type), PMPI_Comm_f2c(*comm)));
}

void mpi_allgatherv_f08_(void *send, const MPI_Fint *send_count, const MPI_Fint *send_type,
                         void *recv, const MPI_Fint *recv_counts, const MPI_Fint *displacements,
                         const MPI_Fint *recv_type, const MPI_Fint *comm, MPI_Fint *error) {
    MPI_Comm c_comm = PMPI_Comm_f2c(*comm);
    int *c_counts = c_integers(recv_counts, c_comm, true, error);
    int *c_displacements = c_counts ? c_integers(displacements, c_comm, true, error) : NULL;
    if (c_displacements)
        give(error, MPI_Allgatherv(c_buffer(send), (int)*send_count, PMPI_Type_f2c(*send_type),
                                   c_buffer(recv), c_counts, c_displacements,
                                   PMPI_Type_f2c(*recv_type), c_comm));
    free(c_counts);
    free(c_displacements);
}

void mpi_bcast_f08_(void *buffer, const MPI_Fint *count, const MPI_Fint *type, const MPI_Fint *root,
                    const MPI_Fint *comm, MPI_Fint *error) {
    give(error, MPI_Bcast(c_buffer(buffer), (int)*count, PMPI_Type_f2c(*type), (int)*root,
                          PMPI_Comm_f2c(*comm)));
}

/* mpif.h and the mpi module pass the same arguments. */
#define ALSO_WITHOUT_F08(name)                                                                     \
    extern __typeof__(name##_f08_) name##_ __attribute__((alias(#name "_f08_")))

ALSO_WITHOUT_F08(mpi_init);
ALSO_WITHOUT_F08(mpi_init_thread);
ALSO_WITHOUT_F08(mpi_comm_free);
ALSO_WITHOUT_F08(mpi_comm_disconnect);
ALSO_WITHOUT_F08(mpi_allreduce);
ALSO_WITHOUT_F08(mpi_reduce);
ALSO_WITHOUT_F08(mpi_reduce_scatter_block);
ALSO_WITHOUT_F08(mpi_reduce_scatter);
ALSO_WITHOUT_F08(mpi_allgather);
ALSO_WITHOUT_F08(mpi_allgatherv);
ALSO_WITHOUT_F08(mpi_bcast);

#endif
