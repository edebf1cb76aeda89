//! Defaulting, validation and conversion.
