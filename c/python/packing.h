/* A contiguous copy, in this machine's byte order, of an array that the engine cannot use as it is.
 */
#ifndef PYCOLL_PACKING_H
#define PYCOLL_PACKING_H

#include "python/view.h"

typedef struct front_packed front_packed;

/* Room for the elements of `view`, which has some and must outlive it. Nothing is copied yet. */
front_packed *front_packed_create(const front_view *view);
void front_packed_free(front_packed *packed);
void *front_packed_data(const front_packed *packed);

/* Copy from the array, or back to it. These need no GIL, so the engine's thread can call them. */
void front_pack(const front_packed *packed);
void front_unpack(const front_packed *packed);

#endif
