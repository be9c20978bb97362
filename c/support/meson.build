core_sources += files('hash.c', 'report.c', 'thread.c', 'units.c')
