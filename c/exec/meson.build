core_sources += files(
    'executor.c',
    'operation.c',
    'script.c',
    'slot.c',
)
