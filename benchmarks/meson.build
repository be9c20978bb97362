# `meson test --benchmark --verbose` builds and runs these.
foreach name : ['kernel_threads', 'start_up']
    program = executable(name, f'@name@.c', dependencies: core_dep, build_by_default: false)
    benchmark(name, program)
endforeach
