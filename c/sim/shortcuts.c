/* MPI calls that SimGrid is slow to simulate, in quicker forms that change no simulated time. */
#include <mpi.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): they vary with SimGrid. */

/* An eager send is complete at once, but SimGrid's MPI_Testany never says so. */
int MPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request) {
    int code = PMPI_Isend(data, count, type, peer, tag, comm, request), complete = 0;
    return code ? code : MPI_Test(request, &complete, MPI_STATUS_IGNORE);
}

/* SimGrid's own switches to the simulator's kernel and back for each request. */
int MPI_Testsome(int count, MPI_Request requests[], int *completed, int indices[],
                 MPI_Status statuses[]) {
    for (*completed = 0; *completed < count; ++*completed) {
        int found = 0, *index = &indices[*completed];
        int code = MPI_Testany(count, requests, index, &found, &statuses[*completed]);
        if (code || !found || *index == MPI_UNDEFINED)
            return code;
    }
    return MPI_SUCCESS;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
