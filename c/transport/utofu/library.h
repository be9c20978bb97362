/* The part of Fujitsu's uTofu interface that pycoll uses, as the uTofu User's Guide defines it.
 *
 * A TNI is one of a node's network interfaces. A VCQ is a set of queues on a TNI: the TOQ takes
 * commands, the TCQ says that they have left, and the MRQ that they have landed. A STADD is a VCQ's
 * address for registered memory. */
#ifndef PYCOLL_UTOFU_LIBRARY_H
#define PYCOLL_UTOFU_LIBRARY_H

#include "pycoll.h"

#include <stdint.h>

enum { PYCOLL_UTOFU_SUCCESS = 0, PYCOLL_UTOFU_NOT_FOUND = -1, PYCOLL_UTOFU_BUSY = -4 };
enum { PYCOLL_UTOFU_THREAD_SAFE = 1 }; /* for a VCQ */
enum { PYCOLL_UTOFU_READ_ONLY = 1 };   /* for a registration */
enum {                                 /* for a Put */
       PYCOLL_UTOFU_REMOTE_NOTICE = 1 << 2,
       PYCOLL_UTOFU_TCQ_NOTICE = 1 << 14,
       PYCOLL_UTOFU_LOCAL_NOTICE = 1 << 15
};
enum { PYCOLL_UTOFU_LOCAL_PUT, PYCOLL_UTOFU_REMOTE_PUT }; /* types of notice */

typedef struct {
    unsigned long flags, atomic_ops;
    unsigned component_ids, reserved_tags;
    size_t line_bytes, tag_alignment, descriptor_bytes, put_bytes, piggyback_bytes, edata_bytes;
    size_t mtu_bytes, gap;
} pycoll_utofu_caps;

typedef struct {
    uint8_t type;
    uint64_t peer_id, edata, old_value;
    uint64_t local_end, remote_end; /* the STADDs just past the data */
    uint64_t reserved[2];
} pycoll_utofu_notice;

/* Each is the function whose name is utofu_ and the field's. */
typedef struct {
    int (*get_onesided_tnis)(uint16_t **tnis, size_t *count);
    int (*query_onesided_caps)(uint16_t tni, pycoll_utofu_caps **caps);
    int (*create_vcq)(uint16_t tni, unsigned long flags, uintptr_t *vcq);
    int (*free_vcq)(uintptr_t vcq);
    int (*query_vcq_id)(uintptr_t vcq, uint64_t *id);
    int (*query_vcq_info)(uint64_t id, uint8_t *coordinates, uint16_t *tni, uint16_t *cq,
                          uint16_t *extra);
    int (*set_vcq_id_path)(uint64_t *id, uint8_t *route);
    int (*reg_mem)(uintptr_t vcq, void *memory, size_t bytes, unsigned long flags, uint64_t *stadd);
    int (*dereg_mem)(uintptr_t vcq, uint64_t stadd, unsigned long flags);
    int (*put)(uintptr_t vcq, uint64_t peer_id, uint64_t source, uint64_t target, size_t bytes,
               uint64_t edata, unsigned long flags, void *cookie);
    int (*put_piggyback)(uintptr_t vcq, uint64_t peer_id, void *source, uint64_t target,
                         size_t bytes, uint64_t edata, unsigned long flags, void *cookie);
    int (*poll_tcq)(uintptr_t vcq, unsigned long flags, void **cookie);
    int (*poll_mrq)(uintptr_t vcq, unsigned long flags, pycoll_utofu_notice *notice);
} pycoll_utofu_library;

/* The simulator has its own version of these three. */

/* Find the functions in libtofucom.so. */
pycoll_status pycoll_utofu_load(pycoll_utofu_library *library);

/* Whole pages, since a forked child lacks every page that holds a registered byte. */
void *pycoll_pages_alloc(size_t bytes);
void pycoll_pages_free(void *pages, size_t bytes);

#endif
