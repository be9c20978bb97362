project(
    'pycoll',
    'c',
    version: '0.1.0',
    license: 'Apache-2.0',
    meson_version: '>=1.2',
    default_options: ['c_std=c11', 'warning_level=2', 'buildtype=release'],
)

cc = meson.get_compiler('c')
fs = import('fs')

# Fused multiply-adds would make the bits of a result depend on the CPU.
add_project_arguments('-D_GNU_SOURCE', '-ffp-contract=off', language: 'c')

# A short call clears and copies a few small structs. GCC would use string instructions for that,
# which take longer to start than the C library takes to finish.
add_project_arguments(
    cc.get_supported_arguments('-mstringop-strategy=libcall', '-fno-plt'),
    language: 'c',
)

core_include = include_directories('c', 'c/include')
core_libraries = [dependency('threads'), dependency('dl'), cc.find_library('m', required: false)]

# Each folder adds its files, or the objects that it compiles with flags of its own.
core_sources = []
core_objects = []
subdir('c/support')
subdir('c/kernels')
subdir('c/topology')
subdir('c/plan')
planning_sources = core_sources  # these wait for nothing and copy no data
subdir('c/transport')
subdir('c/exec')
subdir('c/control')
subdir('c/group')
subdir('c/api')

# Needs no mpi.h: it finds the MPI library at run time.
core = static_library(
    'core',
    core_sources,
    objects: core_objects,
    include_directories: core_include,
    dependencies: core_libraries,
    gnu_symbol_visibility: 'hidden',
    pic: true,
)
core_dep = declare_dependency(
    link_with: core,
    include_directories: core_include,
    dependencies: core_libraries,
)

if get_option('python')
    python = import('python').find_installation(pure: false)
    package_dir = python.get_install_dir() / 'pycoll'
    subdir('c/python')
    subdir('c/sim')

    # pycoll/integrations is a link that lets a checkout be imported as it will be installed.
    install_subdir(
        'pycoll',
        install_dir: package_dir,
        strip_directory: true,
        exclude_directories: 'integrations',
        exclude_files: [fs.name(extension.full_path()), 'integrations'],
        install_tag: 'python-runtime',
    )
    install_subdir('integrations', install_dir: package_dir, install_tag: 'python-runtime')
    install_subdir(
        'c',
        install_dir: package_dir / '_c',
        strip_directory: true,
        exclude_directories: ['python', 'sim'],
        install_tag: 'python-runtime',
    )
else
    subdir('c/library')
endif

subdir('tests/c')
subdir('benchmarks')
