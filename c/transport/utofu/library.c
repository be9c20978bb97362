#include "transport/utofu/library.h"

#include "support/report.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>

#define FUNCTION(name) {"utofu_" #name, offsetof(pycoll_utofu_library, name)}

static const struct {
    const char *name;
    size_t offset;
} functions[] = {FUNCTION(get_onesided_tnis), FUNCTION(query_onesided_caps),
                 FUNCTION(create_vcq),        FUNCTION(free_vcq),
                 FUNCTION(query_vcq_id),      FUNCTION(query_vcq_info),
                 FUNCTION(set_vcq_id_path),   FUNCTION(reg_mem),
                 FUNCTION(dereg_mem),         FUNCTION(put),
                 FUNCTION(put_piggyback),     FUNCTION(poll_tcq),
                 FUNCTION(poll_mrq)};

pycoll_status pycoll_utofu_load(pycoll_utofu_library *library) {
    /* Never closed: the library may have opened the network's devices. */
    void *handle = dlopen("libtofucom.so", RTLD_LAZY);
    for (size_t at = 0; at < sizeof functions / sizeof *functions; at++) {
        void *symbol = handle ? dlsym(handle, functions[at].name) : NULL;
        if (!symbol)
            return pycoll_fail(PYCOLL_ERR_ARGUMENT, "%s", dlerror());
        memcpy((char *)library + functions[at].offset, (const void *)&symbol, sizeof symbol);
    }
    return PYCOLL_OK;
}

void *pycoll_pages_alloc(size_t bytes) {
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void pycoll_pages_free(void *pages, size_t bytes) {
    if (pages)
        munmap(pages, bytes);
}
