/* What a core pays for touching memory. There are no caches: every byte that is read or written is
 * traffic in the rank's domain. The kernels of kernels.h are charged here too, whoever calls. */
#ifndef SIM_CORES_H
#define SIM_CORES_H

#include <stddef.h>

/* Keep this core busy with `traffic_bytes`, which would take it `alone_s` on an idle node. */
void sim_work(double traffic_bytes, double alone_s);

/* Charge a copy, and make it. */
void sim_copy(void *to, const void *from, size_t bytes, double bytes_per_s);

/* The rate of one core's copy between these two places. */
double sim_copy_bytes_per_s(const void *to, const void *from);

#endif
