//! Tests of the selectors, the allocator and the charges.
