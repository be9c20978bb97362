# libpycoll and the drop-in library: the core compiled against one MPI's own mpi.h.

if get_option('library').disabled()
    subdir_done()
elif cc.has_function('MPI_Init', prefix: '#include <mpi.h>')
    mpi = declare_dependency()  # the compiler is an MPI wrapper
else
    mpi = dependency('mpi', language: 'c', required: get_option('library'))
endif
if not mpi.found()
    warning('Found no MPI, so there is nothing to install. Set CC to its compiler, such as mpicc.')
    subdir_done()
endif

# Fujitsu's constants may be enumerators, so only a compiler can look for them.
fujitsu = cc.has_header_symbol(
    'mpi-ext.h',
    'FJMPI_TOFU_SYS',
    prefix: '#include <mpi.h>',
    dependencies: mpi,
)

mpi_core = static_library(
    'mpi_core',
    core_sources,
    objects: core_objects,
    c_args: ['-DPYCOLL_MPI_H', '-DPYCOLL_EXPORT'] + (fujitsu ? ['-DPYCOLL_FJMPI'] : []),
    include_directories: core_include,
    dependencies: [core_libraries, mpi],
    gnu_symbol_visibility: 'hidden',
    pic: true,
)

libpycoll = shared_library(
    'pycoll',
    link_whole: mpi_core,
    dependencies: [core_libraries, mpi],
    version: meson.project_version(),
    install: true,
)
install_headers('../include/pycoll.h')
import('pkgconfig').generate(
    libpycoll,
    description: 'MPI collectives that use only the links between neighbouring nodes',
)

exports = meson.project_source_root() / 'c/preload/exports.map'
shared_library(
    'pycoll_preload',
    files(
        '../preload/agreement.c',
        '../preload/collectives.c',
        '../preload/datatypes.c',
        '../preload/fortran.c',
        '../preload/groups.c',
        '../preload/messages.c',
        '../preload/symbols.c',
        '../preload/world.c',
    ),
    include_directories: core_include,
    link_with: mpi_core,
    link_args: f'-Wl,--version-script=@exports@',
    link_depends: exports,
    dependencies: [core_libraries, mpi],
    install: true,
)
