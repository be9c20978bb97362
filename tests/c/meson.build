# Tests that need no MPI. Each NAME is a program, test_NAME.c, that returns non-zero on failure.
c_tests = [
    'embedding',
    'engine',
    'failures',
    'kernels',
    'memory',
    'peers',
    'plans',
    'topology_fuzz',
    'watchdog',
    'workers',
]

job = static_library(
    'job',
    'job.c',
    '../../c/transport/loopback/loopback.c',
    c_args: '-UNDEBUG',
    dependencies: core_dep,
    build_by_default: false,
)

foreach name : c_tests
    program = executable(
        f'test_@name@',
        f'test_@name@.c',
        c_args: '-UNDEBUG',
        link_args: '-Wl,--wrap=pycoll_allowed_cores',
        link_whole: job,
        dependencies: core_dep,
        build_by_default: false,
    )
    test(name, program, timeout: 300)
endforeach

flows_sources = files('../../c/sim/events.c', '../../c/sim/flows.c', 'test_flows.c')
test('flows', executable('test_flows', flows_sources, dependencies: core_dep, build_by_default: false))
