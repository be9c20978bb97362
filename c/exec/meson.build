core_sources += files(
    'executor.c',
    'slot.c',
)
