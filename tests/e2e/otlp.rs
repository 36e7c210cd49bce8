//! Shipping to an OpenTelemetry receiver.
