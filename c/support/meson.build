core_sources += files('cores.c', 'hash.c', 'pool.c', 'report.c', 'thread.c', 'units.c', 'workers.c')
