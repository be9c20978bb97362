# `meson test --benchmark --verbose` builds and runs these.
benchmark(
    'start_up',
    executable('start_up', 'start_up.c', dependencies: core_dep, build_by_default: false),
)
