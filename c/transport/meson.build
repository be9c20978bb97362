core_sources += files(
    'envelopes.c',
    'mpi/abi.c',
    'mpi/adapter.c',
    'mpi/bind.c',
    'mpi/lobby.c',
    'mpi/open.c',
    'mpi/requests.c',
    'shm/arrays.c',
    'shm/mailbox.c',
    'shm/pipes.c',
    'shm/remote.c',
    'shm/rounds.c',
    'shm/segment.c',
    'utofu/entry.c',
    'utofu/library.c',
    'utofu/memory.c',
    'utofu/peer.c',
    'utofu/port.c',
    'utofu/records.c',
    'utofu/short.c',
    'utofu/signed.c',
    'utofu/wire.c',
)

# The adapter once more, for the MPI libraries whose handles are integers.
core_objects += static_library(
    'integer_adapter',
    'mpi/adapter.c',
    c_args: '-DPYCOLL_INTEGER_HANDLES',
    include_directories: core_include,
    gnu_symbol_visibility: 'hidden',
    pic: true,
).extract_all_objects(recursive: true)
