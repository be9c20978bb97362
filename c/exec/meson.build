core_sources += files(
    'executor.c',
    'operation.c',
    'slot.c',
)
