# loops.c is compiled once for each instruction set that the compiler knows. reduce.c picks at run
# time, so a build made on a login node runs on any compute node.

# Reordered arithmetic would make the bits depend on the instruction set.
kernel_args = cc.get_supported_arguments(
    '-fno-fast-math',
    '-fno-trapping-math',
)
kernel_vector_args = ['-DPYCOLL_VECTORS', '-ftree-vectorize'] + cc.get_supported_arguments(
    '-fvect-cost-model=dynamic',
    '--param=vect-epilogues-nomask=0',
    '-Wno-pass-failed',
    '-funswitch-loops',
    '-falign-loops=32',
)

# Each set's name, the macro that shows that the compiler emits it, and its flags.
kernel_candidates = []
if host_machine.cpu_family() == 'x86_64'
    kernel_candidates = [
        ['avx2', '__AVX2__', ['-mavx2', '-mf16c']],
        [
            'avx512',
            '__AVX512BW__',
            ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mf16c']
            + cc.get_supported_arguments('-mprefer-vector-width=512'),
        ],
    ]
elif host_machine.cpu_family() == 'aarch64'
    kernel_candidates = [['neon', '__ARM_NEON', ['-march=armv8-a']]]
    # Old Clang takes the SVE flag but emits only NEON. Its lack of this header gives it away.
    sve_flag = '-march=armv8.2-a+sve'
    if host_machine.system() == 'linux' and cc.has_header('arm_sve.h', args: sve_flag)
        kernel_candidates += [
            [
                'sve',
                '__ARM_FEATURE_SVE',
                [sve_flag]
                + cc.get_supported_arguments('--param=aarch64-autovec-preference=2'),
            ],
        ]
    endif
endif

kernel_sets = {'scalar': ['-fno-tree-vectorize', '-fno-tree-slp-vectorize']}
kernel_defines = []
foreach candidate : kernel_candidates
    if cc.compiles(
        '#ifndef @0@\n#error\n#endif\nint unit;'.format(candidate[1]),
        args: candidate[2],
        name: candidate[0] + ' kernels',
    )
        kernel_sets += {candidate[0]: kernel_vector_args + candidate[2]}
        kernel_defines += '-DPYCOLL_HAVE_' + candidate[0].to_upper()
    endif
endforeach

foreach name, flags : kernel_sets
    core_objects += static_library(
        'kernels_' + name,
        'loops.c',
        c_args: kernel_args + flags + ['-DPYCOLL_TABLE=pycoll_kernels_' + name],
        include_directories: core_include,
        override_options: ['optimization=2'],
        pic: true,
        gnu_symbol_visibility: 'hidden',
    ).extract_all_objects(recursive: true)
endforeach

core_objects += static_library(
    'kernels_reduce',
    'reduce.c',
    c_args: kernel_defines,
    include_directories: core_include,
    pic: true,
    gnu_symbol_visibility: 'hidden',
).extract_all_objects(recursive: true)
core_sources += files('dtypes.c', 'stream.c')
