core_sources += files('report.c', 'units.c')
