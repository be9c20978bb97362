/* Each group's totals, and what PYCOLL_LOG makes of them. */
#ifndef PYCOLL_LOG_H
#define PYCOLL_LOG_H

#include "group/state.h"

pycoll_status pycoll_configure_log(pycoll_engine *engine, const char *setting);
void pycoll_end_log(pycoll_engine *engine);

/* Of a call that has just succeeded. */
void pycoll_record(const pycoll_request *request, pycoll_method method);

pycoll_time_stamps pycoll_stamp_time(const pycoll_group *group);
void pycoll_summarise(const pycoll_group *group);

#endif
