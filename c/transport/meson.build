core_sources += files('bind.c', 'flight.c', 'mailbox.c', 'mpi.c', 'remote.c', 'segment.c')

# The adapter once more, for the MPI libraries whose handles are integers.
core_objects += static_library(
    'integer_adapter',
    'mpi.c',
    c_args: '-DPYCOLL_INTEGER_HANDLES',
    include_directories: core_include,
    gnu_symbol_visibility: 'hidden',
    pic: true,
).extract_all_objects(recursive: true)
