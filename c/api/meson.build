core_sources += files(
    'calls.c',
    'groups.c',
    'process.c',
)
