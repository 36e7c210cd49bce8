//! How host names are resolved.

/// Limits a static binary to `/etc/hosts` and DNS, which are built into it. Otherwise its glibc
/// would load the host's NSS modules, such as mDNS. Those are built for another glibc, and can
/// crash it.
pub fn resolve_without_plugins() {
    #[cfg(target_env = "gnu")]
    if cfg!(target_feature = "crt-static") {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: this is the declaration in <nss.h>, and both strings are static and end in a zero.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
