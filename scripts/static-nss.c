// Linked into the static keelyard-node. A static glibc would load the modules that a node's nsswitch.conf names, such
// as systemd's. They are made for the node's own glibc, and can crash another. These two are built in since 2.34.
#include <nss.h>

#if !__GLIBC_PREREQ(2, 34)
#error "a static keelyard-node needs glibc 2.34 or later to build"
#endif

__attribute__((constructor)) static void use_built_in_lookups(void) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
}
