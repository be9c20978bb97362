core_sources += files('clock.c', 'cores.c', 'hash.c', 'pool.c', 'report.c', 'thread.c', 'units.c', 'workers.c')
