//! TLS, tokens and client certificates.
