# The program behind `pycoll simulate`. The engine is compiled again, to call platform.c. That and workers.c
# replace some of its files. The rest comes from `core`.
replaced = ['library.c', 'remote.c', 'segment.c']
simulated_sources = files('../support/workers.c')
foreach source : core_sources
    if source not in planning_sources and fs.name(source) not in replaced
        simulated_sources += source
    endif
endforeach

charged_kernels = []
reductions = ['pycoll_reduce', 'pycoll_reduce_mixed', 'pycoll_reduce_short', 'pycoll_reduce_to_all']
foreach kernel : reductions + ['pycoll_relay']
    charged_kernels += f'-Wl,--wrap=@kernel@'
endforeach

executable(
    '_simulator',
    simulated_sources,
    files(
        'actors.c',
        'calls.c',
        'cores.c',
        'events.c',
        'flows.c',
        'job.c',
        'kernels.c',
        'links.c',
        'main.c',
        'memory.c',
        'messages.c',
        'peers/bine.c',
        'peers/classic.c',
        'peers/steps.c',
        'platform.c',
        'script.c',
        'utofu.c',
        'workers.c',
    ),
    c_args: '-DPYCOLL_SIMULATED',
    link_args: charged_kernels,
    dependencies: core_dep,
    override_options: ['optimization=2'],
    install: true,
    install_dir: package_dir,
    install_tag: 'python-runtime',
)
