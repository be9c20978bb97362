/* Choosing the adapter at run time. A build against mpi.h has nothing to choose. */
#include "transport/mpi/adapter.h"

#ifndef PYCOLL_MPI_H
#include "support/report.h"

#include <dlfcn.h>

const pycoll_adapter *pycoll_mpi;

pycoll_status pycoll_mpi_bind(const pycoll_mpi_abi *abi, const char *neighbour) {
    const pycoll_adapter *adapter =
        abi->handle_bytes == sizeof(void *) ? &pycoll_pointer_adapter : &pycoll_integer_adapter;
    /* Global symbols come first, as they did for `neighbour`, so that profilers see our calls. */
    const char *missing = adapter->resolve(RTLD_DEFAULT);
    if (missing) {
        void *library = dlopen(neighbour, RTLD_LAZY | RTLD_NOLOAD);
        if (library)
            missing = adapter->resolve(library);
    }
    if (missing)
        return pycoll_fail(PYCOLL_ERR_MPI,
                           "%s is neither a global symbol nor reachable from %s. Use an MPI-3 "
                           "library that is linked dynamically.",
                           missing, neighbour);
    pycoll_abi = *abi;
    pycoll_mpi = adapter;
    return PYCOLL_OK;
}

pycoll_status pycoll_mpi_ready(void) {
    if (pycoll_mpi)
        return PYCOLL_OK;
    return pycoll_fail(PYCOLL_ERR_MPI, "this build of pycoll knows no MPI library. Build it "
                                       "against mpi.h, or use it from Python.");
}
#endif
