# Python sees all that these headers declare. A header comes after those that it includes.
bound_headers = files(
    '../include/pycoll.h',
    '../support/report.h',
    '../support/units.h',
    '../kernels/kernels.h',
    '../topology/network.h',
    '../topology/structures.h',
    '../topology/topology.h',
    '../topology/embedding.h',
    '../plan/call.h',
    '../plan/machine.h',
    '../plan/plan.h',
    '../plan/traffic.h',
    '../topology/machine.h',
    '../transport/mpi/abi.h',
    '../group/arguments.h',
    '../api/engine.h',
    'glue.h',
)

binding_source = custom_target(
    output: '_core.c',
    input: bound_headers,
    command: [python, files('generate.py'), '@OUTPUT@', '@INPUT@'],
)

# A short call passes through some twenty files, and is a tenth quicker if they are optimised as one.
# So the extension has its own copy of the engine. `core` stays fit for any other compiler to link.
lto = []
if cc.get_id() == 'gcc' and cc.has_link_argument('-flto=auto')
    # GCC cannot see that a request on the stack has no owner to free it.
    lto = ['-flto=auto', '-finline-limit=200', '-Wno-free-nonheap-object']
endif
engine_sources = files('../kernels/dtypes.c', '../plan/call.c', '../plan/sums.c')
foreach source : core_sources
    if source not in planning_sources
        engine_sources += source
    endif
endforeach

engine = static_library(
    'engine',
    engine_sources,
    c_args: lto,
    include_directories: core_include,
    gnu_symbol_visibility: 'hidden',
    pic: true,
)

glue = static_library(
    'glue',
    'calls.c',
    'errors.c',
    'exit.c',
    'front.c',
    'groups.c',
    'operation.c',
    'package.c',
    'packing.c',
    'parameters.c',
    'request.c',
    'view.c',
    c_args: lto,
    include_directories: core_include,
    dependencies: python.dependency(),
    gnu_symbol_visibility: 'hidden',
    pic: true,
)

extension = python.extension_module(
    '_core',
    binding_source,
    objects: [glue.extract_all_objects(recursive: false), engine.extract_all_objects(recursive: false)],
    dependencies: core_dep,
    c_args: '-w',  # cffi's code, not ours
    link_args: lto,
    override_options: ['optimization=1'],
    install: true,
    subdir: 'pycoll',
)

# pycoll/_tools/build.py takes the kernels from this when it compiles the rest with a site's mpicc.
static_library(
    'pycoll_core',
    objects: core.extract_all_objects(recursive: true),
    install: true,
    install_dir: package_dir,
    install_tag: 'python-runtime',
)
