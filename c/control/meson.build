core_sources += files(
    'findings.c',
    'roster.c',
    'watchdog.c',
)
